from typing import Annotated, Literal

from pydantic import BaseModel, Field

from controlplane.clusters.schemas import Basis
from controlplane.incidents.schemas import IncidentDetail
from controlplane.replies import Reply
from twin.schema import Message
from twin.specs.sample import InstanceSample, NodeSample
from twin.telemetry.cluster_state import DiagnosedFigures, Status
from twin.telemetry.figures import Figures

Moment = Annotated[float, Field(ge=0, le=1e11, description="Seconds since the epoch")]
NodeSeries = list[list[float | None]]


class TimeRange(BaseModel):
    since: Moment | None = None
    until: Moment | None = None


class Dropped(Reply):
    """Some of a cluster's samples were acknowledged, but will never reach its history."""

    samples: int
    """This many have been dropped since the cluster was made."""
    at: float
    """The last were dropped at this time."""
    reason: str


class StatusContext(Message):
    """The control plane knows these facts of a cluster apart from its last tick."""

    cluster: str
    basis: Basis = Field(description="The figures are measured, emulated or simulated.")
    mode: Literal["steered", "observed"] = Field(description="It is steered if a live agent follows plans.")
    followers: dict[str, int | None] = Field(description="Each live follower last acknowledged this plan.")
    drained: list[str] = Field(description="These nodes are drained.")
    drained_instances: list[str] = Field(description="These instances are drained by name.")
    history_behind_s: float = Field(
        0, description="History still lacks samples from this long ago, which are on their way. 0 is none."
    )
    dropped: Dropped | None = None
    ticks_stopped: bool = Field(
        False, description="The control plane is not taking in the cluster's samples. The diagnosis says why."
    )


class ClusterStatus(StatusContext, Status):
    """A status has the figures of a cluster's last few seconds, a diagnosis, and each node and instance."""


class PastStatus(DiagnosedFigures):
    """A past status has the means of a range, with the diagnosis that was made at that time."""

    cluster: str
    basis: Basis
    since: float
    until: float
    incidents: list[IncidentDetail] = Field(
        description="The range had these. The diagnosis is the first one's."
    )


class Period(Reply):
    """A period has the seconds from `since` up to, but not including, `until`."""

    since: int
    until: int


class HistoryPoint(Figures):
    """A point has the figures of the step of history that starts at `at`."""

    at: int
    reported: list[Period] = Field([], description="The figures are those of these parts of the step.")


class History(Reply):
    """A history has a cluster's figures over time. A step for which nothing was reported has no point."""

    step_s: int
    points: list[HistoryPoint]


class NodeHistory(Reply):
    """Each figure has a row for each of `nodes`, and a column for each of `times`. Null is unknown."""

    step_s: int = Field(description="A column has a snapshot from the step that starts at its time.")
    times: list[int]
    nodes: list[str]
    storage_nic_use: NodeSeries
    compute_nic_use: NodeSeries
    waiting: NodeSeries
    kv_usage: NodeSeries


class NodeDetail(Reply):
    sample: NodeSample | None
    """The node's last sample is None if the node is stale, or has never reported."""
    instances: list[InstanceSample]
    """The list has the instances that run on the node."""


class Inventory(Reply):
    nodes: list[NodeSample]
    """Each node is as its agent last saw it."""
    differences: list[str]
    """Each line says where the nodes that were found differ from the declared topology."""
