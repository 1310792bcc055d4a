"""The replies of the predictions app."""

from typing import Annotated, Literal, Self

from pydantic import Field

from controlplane.changes import Change
from controlplane.replies import DescribedAs, Json, Reply
from twin.analysis.drift import Drift
from twin.analysis.observation import Observation
from twin.analysis.prediction import PredictedSteadyState
from twin.analysis.serving_metrics import ServingMetrics
from twin.schema import brief
from twin.specs.scenario import Scenario


class ObservationReply(Reply):
    """A scenario that reproduces a stretch of a cluster's traffic, and what was measured in that stretch."""

    scenario: Annotated[Json, DescribedAs(Scenario)] = Field(
        description="A scenario, without the values that its presets give"
    )
    measured: ServingMetrics
    assumptions: list[str]

    @classmethod
    def of(cls, observation: Observation) -> Self:
        return cls(
            scenario=brief(observation.scenario),
            measured=observation.measured,
            assumptions=observation.assumptions,
        )


class ObservationList(Reply):
    items: list[ObservationReply]


class DriftPoint(Reply):
    """The twin's prediction for one stretch of time, beside what the cluster measured."""

    since: float = Field(description="The start of the stretch, in seconds since the epoch")
    until: float = Field(description="The end of the stretch, in seconds since the epoch")
    predicted: ServingMetrics
    measured: ServingMetrics
    assumptions: list[str]
    drift: Drift


class DriftHistory(Reply):
    items: list[DriftPoint]
    note: str | None = Field(
        None, description="If there is no prediction, or they have stopped, this says why."
    )


class Rehearsal(Reply):
    """The twin's prediction for the cluster's present traffic, before and after a change of policy."""

    dry_run: Literal[True] = True
    basis: Literal["simulated"] = "simulated"
    changes: list[Change] = Field(description="The switches that would change")
    limits: list[str] = Field(description="The parts of the new policy that these engines cannot carry out")
    before: PredictedSteadyState
    after: PredictedSteadyState
    measured: ServingMetrics
    assumptions: list[str]
