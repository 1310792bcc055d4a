"""What a soak saw from outside the processes. Every time is by `time.time()`."""

from collections import defaultdict
from dataclasses import dataclass, field
from enum import StrEnum
from typing import NamedTuple

from benchmarks.soaking.schedule import Fault


class Outage(NamedTuple):
    """A fault lasted from its signal until its target was started again, or continued."""

    fault: Fault
    began_at: float
    ended_at: float


class Exit(NamedTuple):
    """A process ended with no signal from the soak."""

    name: str
    status: int
    started_at: float
    at: float


class SampleId(NamedTuple):
    source: str
    boot_id: str
    sequence: int


@dataclass
class SentSample:
    taken_at: float
    amounts: dict[str, float]
    """The sample adds these amounts to history, by figure and pool, as in `nodes_reporting.decode`."""
    sends: int = 0
    is_acknowledged: bool = False


class WriteOutcome(StrEnum):
    ACKNOWLEDGED = "acknowledged"
    REFUSED = "refused"
    """Another writer came first, so `If-Match` did not fit."""
    UNKNOWN = "unknown"
    """The connection broke or the database was away, before or after the commit."""
    ERROR = "error"
    """The answer had a status that no fault should cause."""


class PolicyWrite(NamedTuple):
    beta_s: float
    """No two writes have the same value."""
    at: float
    outcome: WriteOutcome
    revision: int | None = None
    if_match: int | None = None


class StoredPolicy(NamedTuple):
    revision: int
    beta_s: float | None


class PlanSighting(NamedTuple):
    number: int
    at: float


class RequestOutcome(StrEnum):
    SERVED = "served"
    FAILED = "failed"
    """The request failed before any of its answer came."""
    CUT = "cut"
    """The stream began, and then ended with an error event."""
    GARBLED = "garbled"
    """The answer had too few or too many tokens, or its stream broke off with no error event."""


class ClientRequest(NamedTuple):
    began_at: float
    ended_at: float
    outcome: RequestOutcome
    detail: str = ""


class Footprint(NamedTuple):
    resident_bytes: int
    open_files: int


@dataclass
class Record:
    outages: list[Outage] = field(default_factory=list)
    exits: list[Exit] = field(default_factory=list)
    samples: dict[SampleId, SentSample] = field(default_factory=dict)
    writes: list[PolicyWrite] = field(default_factory=list)
    requests: list[ClientRequest] = field(default_factory=list)
    plans: dict[str, list[PlanSighting]] = field(default_factory=lambda: defaultdict(list))
    """Each observer saw these plans, in this order."""
    footprints: dict[str, list[Footprint]] = field(default_factory=lambda: defaultdict(list))
    """Each process that is never killed was measured at even intervals."""

    # The rest is read after the last fault.
    recovery_s: float = 0
    unrecovered: list[str] = field(default_factory=list)
    history: dict[str, float] = field(default_factory=dict)
    """History has these sums, under the keys of `SentSample.amounts`."""
    revisions: list[StoredPolicy] = field(default_factory=list)
    audited: list[StoredPolicy] = field(default_factory=list)
