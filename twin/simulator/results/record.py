"""The record that a run leaves. Both simulators fill one in, and `summarise` makes the result from it."""

from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass, field, fields
from math import nan
from struct import Struct
from typing import Final, NamedTuple, Self

import numpy as np
from numpy.typing import NDArray

from twin.cost.memory import MemoryLimit
from twin.scheduling.ticket import Ticket
from twin.specs.roles import Role
from twin.specs.sample import Phase

Floats = NDArray[np.float64]


class RequestTimes:
    """A request reached each of its stages at these times. A stage that it has not reached is NaN."""

    def __init__(self, arrived_s: float) -> None:
        self.arrived_s = arrived_s
        self.placed_s = nan
        self.read_started_s = nan
        self.read_done_s = nan
        self.prefill_started_s = nan
        self.first_token_s = nan
        self.second_token_s = nan
        self.admission_wait_s = 0.0
        """A stock engine kept the request waiting this long, before it began any read."""


class CompletedRequests(NamedTuple):
    """Each field is a column, with one entry for each completed request."""

    input_tokens: Floats
    hit_tokens: Floats
    output_tokens: Floats
    arrived_s: Floats
    placed_s: Floats
    read_started_s: Floats
    read_done_s: Floats
    prefill_started_s: Floats
    first_token_s: Floats
    second_token_s: Floats
    finished_s: Floats
    admission_wait_s: Floats
    class_index: Floats
    is_colocated: Floats
    """This is 1 where a colocated engine served the request, and 0 where prefill and decode did."""

    def where(self, chosen: NDArray[np.bool_]) -> "CompletedRequests":
        if chosen.all():  # A copy of millions of requests would add much to a run's peak memory.
            return self
        return CompletedRequests(*(column[chosen] for column in self))

    @property
    def ttft_s(self) -> Floats:
        return self.first_token_s - self.arrived_s

    @property
    def ttst_s(self) -> Floats:
        """The time from the first token to the second is NaN where there is no second."""
        return self.second_token_s - self.first_token_s

    @property
    def tpot_s(self) -> Floats:
        """The time for each output token after the first is NaN where there is no second."""
        gaps = np.where(self.output_tokens > 1, self.output_tokens - 1, nan)
        return (self.finished_s - self.first_token_s) / gaps

    def phases_s(self) -> dict[Phase, Floats]:
        """Return the phases that make up TTFT. The first includes the front end's delay."""
        return {
            "schedule": self.placed_s - self.arrived_s,
            "read_wait": (self.read_started_s - self.placed_s - self.admission_wait_s).clip(0),
            "read": self.read_done_s - self.read_started_s,
            "prefill_wait": self.prefill_started_s - self.read_done_s + self.admission_wait_s,
            "prefill": self.first_token_s - self.prefill_started_s,
        }


class RequestLog:
    """Completed requests are packed as rows of doubles, since a run may have millions."""

    def __init__(self) -> None:
        self._row = Struct(f"{len(CompletedRequests._fields)}d")
        self._rows = bytearray()

    def __len__(self) -> int:
        return len(self._rows) // self._row.size

    def add(
        self, ticket: Ticket, output_tokens: int, times: RequestTimes, finished_s: float, class_index: int
    ) -> None:
        self._rows += self._row.pack(
            ticket.input_tokens,
            ticket.hit_tokens,
            output_tokens,
            times.arrived_s,
            times.placed_s,
            times.read_started_s,
            times.read_done_s,
            times.prefill_started_s,
            times.first_token_s,
            times.second_token_s,
            finished_s,
            times.admission_wait_s,
            class_index,
            ticket.is_colocated,
        )

    def take(self) -> CompletedRequests:
        """Return everything that has been logged since the last call."""
        table = np.frombuffer(self._rows).reshape(-1, len(CompletedRequests._fields))
        self._rows = bytearray()
        return CompletedRequests(*table.T)


class LocalHits(NamedTuple):
    """These cached tokens needed no read: they were in HBM or DRAM, or decode had retained them."""

    hbm: int = 0
    dram: int = 0
    decode: int = 0


NO_LOCAL_HITS: Final = LocalHits()


@dataclass
class RunCounts:
    submitted: int = 0
    rejected: Counter[str] = field(default_factory=Counter)
    """Requests that could never fit in memory are counted by the reason."""
    failed: int = 0
    retries: int = 0
    unserved_input_tokens: int = 0
    unserved_output_tokens: int = 0

    # Only requests that complete are counted in these.
    local_hits: LocalHits = NO_LOCAL_HITS
    reusable_tokens: int = 0
    """Caches that evict nothing, and that every engine can reach, would have hit this many tokens."""
    preempted: int = 0
    preemptions: int = 0

    @classmethod
    def total_of(cls, counts: Sequence["RunCounts"]) -> Self:
        numbers = [each.name for each in fields(cls) if each.type is int]
        return cls(
            rejected=sum((each.rejected for each in counts), Counter()),
            local_hits=LocalHits(*map(sum, zip(*(each.local_hits for each in counts), strict=True))),
            **{name: sum(getattr(each, name) for each in counts) for name in numbers},
        )

    def reject(self, limit: MemoryLimit, input_tokens: int, output_tokens: int) -> None:
        self.rejected[f"too long for {limit.place}, which holds {limit.tokens:,.0f} tokens"] += 1
        self.add_unserved(input_tokens, output_tokens)

    def add_unserved(self, input_tokens: int, output_tokens: int) -> None:
        self.unserved_input_tokens += input_tokens
        self.unserved_output_tokens += output_tokens

    def add_completed(self, ticket: Ticket, hits: LocalHits, preemptions: int) -> None:
        # Another request may have computed more of the prompt while this one waited.
        self.reusable_tokens += max(ticket.reusable_tokens, ticket.hit_tokens)
        if preemptions:
            self.preempted += 1
            self.preemptions += preemptions
        if hits is not NO_LOCAL_HITS:
            total = self.local_hits
            self.local_hits = LocalHits(
                total.hbm + hits.hbm, total.dram + hits.dram, total.decode + hits.decode
            )


class UseSeries(NamedTuple):
    ends_s: Floats
    by_resource: dict[str, Floats]
    """Each resource has a utilisation from 0 to 1 in the interval that ends at each of those times."""
    fullness: dict[str, Floats]
    """For compute, this counts each pass only as far as it was full."""


@dataclass
class RunRecord:
    completed: CompletedRequests
    counts: list[RunCounts]
    """Each workload class has its own counts."""
    use: UseSeries
    read_bytes: dict[Role, float]
    retained_sent_bytes: float
    """Decode sent prefill this much retained KV, which needed no read."""
    write_bytes: float
    most_think_s: float
    """No agent waited longer than this between its turns, in all."""
