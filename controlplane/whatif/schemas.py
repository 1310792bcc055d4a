"""The replies of the whatif app. The command line reads them too, so they need no Django."""

from datetime import datetime
from typing import Literal

from pydantic import Field

from controlplane.replies import Reply
from twin.analysis.simulation_result import (
    AdviceResult,
    CacheResult,
    PlanResult,
    RunState,
    SimulationKind,
    WhatIfResult,
)
from twin.schema import Name, Spec
from twin.units import MIB

MAX_TRACE_BYTES = 256 * MIB
"""A trace may be this large, both as it is sent and unzipped."""
TRACE_TOO_LARGE = (
    f"is over {MAX_TRACE_BYTES // MIB} MiB, the most that a server takes; "
    "shorten it, or run it on the command line without --server"
)
LEAST_PROGRESS_FOR_A_PACE = 0.1


class RunsByState(Reply):
    """The number of a simulation's runs that are in each state."""

    queued: int
    running: int
    done: int
    failed: int
    cancelled: int

    @property
    def total(self) -> int:
        return self.queued + self.running + self.done + self.failed + self.cancelled

    @property
    def overall_state(self) -> RunState:
        """The simulation ends with its last run, and is done only if every run is."""
        if self.queued == self.total:
            return "queued"
        if self.queued or self.running:
            return "running"
        if self.cancelled:
            return "cancelled"
        return "failed" if self.failed else "done"


class SimulationSummary(Reply):
    """A stored simulation, without its input or results."""

    id: int
    name: str
    kind: SimulationKind
    """A study is a what-if."""
    basis: Literal["simulated"] = "simulated"
    state: RunState
    progress: float
    """The share of the work that is done, from 0 to 1."""
    run_counts: RunsByState
    author: str
    created_at: datetime
    running_since: datetime | None = Field(None, exclude_if=lambda since: since is None)
    """A worker took its first run at this time. Only a simulation that is running has it."""

    @property
    def has_ended(self) -> bool:
        return self.state not in ("queued", "running")

    def seconds_left(self, now: datetime) -> float | None:
        """Return how long the rest takes at the pace so far, or None while too little is done to tell."""
        if self.running_since is None or not LEAST_PROGRESS_FOR_A_PACE <= self.progress < 1:
            return None
        elapsed_s = (now - self.running_since).total_seconds()
        return max(0, elapsed_s) * (1 - self.progress) / self.progress


class EndedWhatIf(WhatIfResult, SimulationSummary):
    """A stored what-if that has ended, with its input and results."""

    kind: Literal["study"] = "study"


class EndedPlan(PlanResult, SimulationSummary):
    """A stored plan that has ended, with its input and the planner's answer."""

    kind: Literal["plan"] = "plan"


class EndedAdvice(AdviceResult, SimulationSummary):
    """Stored advice that has ended, with its input and its options."""

    kind: Literal["advice"] = "advice"


class EndedCacheCurve(CacheResult, SimulationSummary):
    """A stored cache curve that has ended, with its input."""

    kind: Literal["cache"] = "cache"


EndedSimulation = EndedWhatIf | EndedPlan | EndedAdvice | EndedCacheCurve
ENDED_BY_KIND: dict[SimulationKind, type[EndedSimulation]] = {
    "study": EndedWhatIf,
    "plan": EndedPlan,
    "advice": EndedAdvice,
    "cache": EndedCacheCurve,
}


class SimulationPage(Reply):
    """The command line reads a page of the list of simulations with this model."""

    items: list[SimulationSummary]


class UploadedTrace(Reply):
    id: int
    """Give this as `trace` when you start a simulation."""
    name: str
    requests: int
    size_bytes: int | None = None
    """The file had this size as it was sent."""
    created_at: datetime | None = None


class NewCluster(Spec):
    name: Name
    simulated: bool = Field(True, description="If this is false, the cluster waits for real engines.")


class CreatedCluster(Reply):
    name: str
    simulated: bool
    notes: list[str]
    """The notes say how the cluster differs from the choice, and what to do next."""
