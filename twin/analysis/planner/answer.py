"""What the planner answers. Its JSON form is public."""

from typing import Any, Literal

from twin.schema import Spec
from twin.specs.roles import Role


class Placed(Spec):
    nodes: int
    tp: int
    dp: int
    ep: int

    def __str__(self) -> str:
        return f"{self.nodes} node{'s' * (self.nodes > 1)} of TP{self.tp} DP{self.dp} EP{self.ep}"


class Choice(Spec):
    """A layout that was simulated. Its rates are what it serves within the SLO, less the headroom."""

    hardware: str
    gpus: int
    sides: dict[Role, Placed]
    precision: str
    draft_tokens: int
    storage_nics: int
    policy: str
    requests_per_s: float
    output_tokens_per_s: float
    ttft_s: float | None
    tpot_s: float | None
    gpu_hours_per_million_tokens: float
    cost_per_hour: float | None
    cost_per_million_tokens: float | None
    bottleneck: str
    scenario: dict[str, Any]
    """At its capacity, for `twinpath simulate`."""

    @property
    def hourly(self) -> float:
        return self.cost_per_hour or self.gpus

    @property
    def unit_cost(self) -> float:
        return self.cost_per_million_tokens or self.gpu_hours_per_million_tokens


class Answer(Spec):
    basis: Literal["simulated"] = "simulated"
    verdict: str
    best: Choice | None
    front: list[Choice]
    """By cost an hour. Nothing simulated is both cheaper and faster than one of these."""
    by_hardware: list[Choice]
    """Each kind's best, the cheapest token first."""
    too_close_to_call: bool
    screened: int
    simulated: int
    notes: list[str]
