"""These are the input and the result of every rule, and the measures of a queue that several rules share."""

from collections.abc import Sequence
from typing import Literal, NamedTuple

from twin.specs.sample import Message
from twin.telemetry.figures import Figures
from twin.telemetry.views import NodeView, TrackedInstance

PREFILL_PASS_S = 0.3
"""Even with room to spare, a request may wait about this long for the prefill pass under way to end."""
BACKED_UP_QUEUE_DEPTH = 1.0
"""As a rule of thumb, engines are backed up once this many requests wait for each of them on average."""

Cause = Literal[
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
    "gateway_queue",
    "failing_engines",
    "none",
    "unknown",
]


class Diagnosis(Message):
    cause: Cause
    summary: str
    evidence: list[str]
    next_step: str


class Evidence(NamedTuple):
    figures: Figures
    nodes: Sequence[NodeView] = ()
    instances: Sequence[TrackedInstance] = ()
    usual_hit_rate: float | None = None
    engine_failures: str | None = None
    """A gateway says this of the instances that are out of service, or that fail its requests."""


def arrivals_in_a_pass(figures: Figures) -> float:
    """Return the queue depth at which, by Little's law, a request waits as long as one prefill pass."""
    return PREFILL_PASS_S * (figures.requests_per_s or 0)


def long_queue_depth(figures: Figures) -> float:
    """Return the depth from which a queue counts as long."""
    return max(1, arrivals_in_a_pass(figures))


def requests_wait(count: float) -> str:
    return "1 request waits" if round(count) == 1 else f"{count:.0f} requests wait"
