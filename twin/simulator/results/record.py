"""The record that a run leaves. Both simulators fill one in, and `summarise` makes the result from it."""

from collections import Counter
from dataclasses import dataclass, field
from math import nan
from struct import Struct
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from twin.cost.memory import MemoryLimit
from twin.specs.roles import Role
from twin.specs.sample import Phase

Floats = NDArray[np.float64]


@dataclass(slots=True)
class RequestTimes:
    """A request reached each of its stages at these times. A stage that it has not reached is NaN."""

    arrived_s: float
    placed_s: float = nan
    read_started_s: float = nan
    read_done_s: float = nan
    prefill_started_s: float = nan
    first_token_s: float = nan
    second_token_s: float = nan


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
            "read_wait": self.read_started_s - self.placed_s,
            "read": self.read_done_s - self.read_started_s,
            "prefill_wait": self.prefill_started_s - self.read_done_s,
            "prefill": self.first_token_s - self.prefill_started_s,
        }


class RequestLog:
    """Completed requests are packed as rows of doubles, since a run may have millions."""

    _ROW = Struct(f"{len(CompletedRequests._fields)}d")

    def __init__(self) -> None:
        self._rows = bytearray()

    def __len__(self) -> int:
        return len(self._rows) // self._ROW.size

    def add(
        self, input_tokens: int, hit_tokens: int, output_tokens: int, times: RequestTimes, finished_s: float
    ) -> None:
        self._rows += self._ROW.pack(
            input_tokens,
            hit_tokens,
            output_tokens,
            times.arrived_s,
            times.placed_s,
            times.read_started_s,
            times.read_done_s,
            times.prefill_started_s,
            times.first_token_s,
            times.second_token_s,
            finished_s,
        )

    def take(self) -> CompletedRequests:
        """Return everything that has been logged since the last call."""
        table = np.frombuffer(self._rows).reshape(-1, len(CompletedRequests._fields))
        self._rows = bytearray()
        return CompletedRequests(*table.T)


class LocalHits(NamedTuple):
    """These cached tokens needed no read: they were in prefill's HBM or DRAM, or decode had retained them."""

    hbm: int = 0
    dram: int = 0
    decode: int = 0


NO_LOCAL_HITS = LocalHits()


@dataclass
class RunCounts:
    submitted: int = 0
    rejected: Counter[str] = field(default_factory=Counter)
    """Requests that could never fit in memory are counted by the reason."""
    failed: int = 0
    retries: int = 0
    unserved_input_tokens: int = 0
    unserved_output_tokens: int = 0
    local_hits: LocalHits = NO_LOCAL_HITS
    """Only requests that complete are counted here."""

    def reject(self, limit: MemoryLimit, input_tokens: int, output_tokens: int) -> None:
        self.rejected[f"too long for {limit.place}, which holds {limit.tokens:,.0f} tokens"] += 1
        self.add_unserved(input_tokens, output_tokens)

    def add_unserved(self, input_tokens: int, output_tokens: int) -> None:
        self.unserved_input_tokens += input_tokens
        self.unserved_output_tokens += output_tokens

    def add_local_hits(self, hits: LocalHits) -> None:
        if hits is not NO_LOCAL_HITS:
            total = self.local_hits
            self.local_hits = LocalHits(
                total.hbm + hits.hbm, total.dram + hits.dram, total.decode + hits.decode
            )


class UseSeries(NamedTuple):
    ends_s: Floats
    by_resource: dict[str, Floats]
    """Each resource has a utilisation from 0 to 1 in the interval that ends at each of those times."""


@dataclass
class RunRecord:
    completed: CompletedRequests
    counts: RunCounts
    use: UseSeries
    read_bytes: dict[Role, float]
    retained_sent_bytes: float
    """Decode sent prefill this much retained KV, which needed no read."""
    write_bytes: float
    most_think_s: float
    """No agent waited longer than this between its turns, in all."""
