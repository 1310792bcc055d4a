"""These are the input and the result of every rule, and the measures of a queue that several rules share."""

from collections.abc import Sequence
from typing import Literal, NamedTuple

from pydantic import Field

from twin.schema import Message
from twin.specs.roles import Role
from twin.telemetry.declaration import UNDECLARED, Declaration
from twin.telemetry.figures import Figures
from twin.telemetry.losses import Losses
from twin.telemetry.recent_load import RecentLoad
from twin.telemetry.shape import ClusterShape
from twin.telemetry.views import NodeView, RankLoad, TrackedInstance
from twin.units import listed

PREFILL_PASS_S = 0.3
"""Even with room to spare, a request may wait about this long for the prefill pass under way to end."""
BACKED_UP_QUEUE_DEPTH = 1.0
"""As a rule of thumb, engines are backed up once this many requests wait for each of them on average."""
FULL_KV_USAGE = 0.8
"""As a rule of thumb, KV space is full from this share: what is left may not fit the next long prompt."""
MAX_EVIDENCE_LINES = 5
MAX_NAMES = 4
"""A sentence lists at most this many names."""

Cause = Literal[
    "node_lost",
    "dead_engines",
    "failing_transfers",
    "failing_store",
    "degraded_link",
    "slow_rank",
    "hit_rate",
    "storage_nics",
    "store",
    "read_backlog",
    "prefill_compute",
    "decode_hbm",
    "uneven_load",
    "prefix_cache",
    "colocated_hbm",
    "token_budget",
    "prompt_interference",
    "decode_batch",
    "lower_class",
    "class_slo",
    "gateway_queue",
    "failing_engines",
    "load_jump",
    "recovering",
    "none",
    "unknown",
]

CAPACITY_CAUSES: tuple[Cause, ...] = (
    "storage_nics",
    "store",
    "read_backlog",
    "prefill_compute",
    "decode_hbm",
    "prefix_cache",
    "colocated_hbm",
    "token_budget",
    "prompt_interference",
    "decode_batch",
    "gateway_queue",
)
"""Less load would relieve these causes."""
EVENT_CAUSES: tuple[Cause, ...] = (
    "node_lost",
    "dead_engines",
    "failing_engines",
    "failing_transfers",
    "failing_store",
    "degraded_link",
    "slow_rank",
    "hit_rate",
    "load_jump",
)
"""These causes are something that has happened to the cluster. Limits follow from them."""


class Diagnosis(Message):
    cause: Cause
    summary: str
    evidence: list[str]
    next_step: str
    subjects: list[str] = Field([], description="The cause lies with these nodes, instances or agents.")
    since: float | None = Field(None, description="The cause began at this time, if that is known.")
    limit: Cause | None = Field(None, description="This limit is a consequence of the cause.")


class Evidence(NamedTuple):
    figures: Figures
    shape: ClusterShape
    declaration: Declaration = UNDECLARED
    nodes: Sequence[NodeView] = ()
    instances: Sequence[TrackedInstance] = ()
    usual_hit_rate: float | None = None
    engine_failures: str | None = None
    """A gateway says this of the instances that are out of service, or that fail its requests."""
    last_second: Figures | None = None
    losses: Losses = Losses()
    silent_agents: Sequence[str] = ()
    """The cluster has these agents, and none of them is being heard. Otherwise the list is empty."""
    recent_load: RecentLoad = RecentLoad()
    now: float = 0

    def colocated_loads(self) -> dict[str, RankLoad]:
        """Return the recent load of each colocated engine, by a name such as `c0 rank 1`."""
        return {
            f"{instance.name} rank {rank}": load
            for instance in self.instances
            for rank, load in instance.loads.items()
        }


def arrivals_in_a_pass(figures: Figures) -> float:
    """Return the queue depth at which, by Little's law, a request waits as long as one prefill pass."""
    return PREFILL_PASS_S * (figures.requests_per_s or 0)


def long_queue_depth(figures: Figures) -> float:
    """Return the depth from which a queue counts as long."""
    return max(1, arrivals_in_a_pass(figures))


def requests_wait(count: float) -> str:
    return "1 request waits" if round(count) == 1 else f"{count:.0f} requests wait"


def list_names(names: Sequence[str]) -> str:
    return listed(names, most=MAX_NAMES) if names else ""


def pool_name(role: Role) -> str:
    """Return a pool's name as a noun, which the word `colocated` is not."""
    return "the colocated pool" if role == "colocated" else role


def owner(role: Role) -> str:
    return f"{pool_name(role)}'s"
