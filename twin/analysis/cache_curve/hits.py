"""The hits and the traffic of a cache of any size, once the stack distances are known."""

from bisect import bisect_left
from typing import NamedTuple

import numpy as np

from twin.analysis.cache_curve.distances import stack_distances, steady_distances
from twin.analysis.cache_curve.pace import PacedRequests
from twin.analysis.cache_curve.result import PEAK_WINDOW_S
from twin.analysis.cache_curve.reuses import find_reuses, stored_tokens
from twin.analysis.cache_curve.timeline import Floats, Ints


class Traffic(NamedTuple):
    """These many tokens are read from the cache, and written to it."""

    read_tokens: float
    written_tokens: float


class Hits:
    """Means are over requests. In a load without end, each request counts by its rate."""

    def __init__(self, paced: PacedRequests, block_tokens: int) -> None:
        timeline = paced.timeline
        stored = stored_tokens(timeline, block_tokens)
        reuses = find_reuses(timeline, stored)
        rates = paced.steady_rates
        if rates is None:
            self._distances = stack_distances(reuses, stored)
            shares = np.full(len(timeline), 1 / len(timeline))
        else:
            self._distances = steady_distances(reuses, stored, timeline.times_s, rates)
            shares = rates / rates.sum()
        self._reuses = reuses
        self._reuse_shares: Floats = shares[reuses.requests]

        self.mean_input_tokens = float(timeline.input_tokens @ shares)
        self.mean_output_tokens = float(timeline.output_tokens @ shares)
        self.distinct_tokens = int(stored.sum() - reuses.moved_tokens.sum())
        ends = self._distances + reuses.room_tokens
        self.working_set_tokens = int(ends[reuses.hit_tokens > 0].max(initial=0))
        """No smaller cache has every hit."""
        self.most_hit_tokens = float(reuses.hit_tokens @ self._reuse_shares)
        """A request hits this many tokens in an unlimited cache."""
        is_stated = timeline.block_tokens[reuses.requests] == 0
        beyond_history = np.where(is_stated, reuses.hit_tokens - reuses.moved_tokens, 0)
        self.unexplained_hit_tokens = float(beyond_history @ self._reuse_shares)
        """Of those, this many were not stored by the same agent's previous turn."""

        self._has_peaks = (paced.duration_s or 0) >= 2 * PEAK_WINDOW_S
        _, windows = np.unique(timeline.times_s // PEAK_WINDOW_S, return_inverse=True)
        self._reuse_windows = windows[reuses.requests]
        self._tokens_by_window = np.bincount(windows, timeline.input_tokens + timeline.output_tokens)

    def mean_traffic(self, capacity_tokens: int) -> Traffic:
        """Return the traffic of one request."""
        hit_tokens = float(self._hit_tokens(capacity_tokens) @ self._reuse_shares)
        return Traffic(hit_tokens, self.mean_input_tokens + self.mean_output_tokens - hit_tokens)

    def peak_traffic(self, capacity_tokens: int) -> Traffic | None:
        """Return the traffic of one second in the busiest minute, if the requests span minutes."""
        if not self._has_peaks:
            return None
        all_tokens = self._tokens_by_window
        reads = np.bincount(self._reuse_windows, self._hit_tokens(capacity_tokens), len(all_tokens))
        return Traffic(float(reads.max()) / PEAK_WINDOW_S, float((all_tokens - reads).max()) / PEAK_WINDOW_S)

    def smallest_hitting(self, hit_tokens: float) -> int:
        """Return the tokens of the smallest cache in which a request hits this many on average."""
        return bisect_left(
            range(self.working_set_tokens),
            hit_tokens,
            key=lambda capacity_tokens: self.mean_traffic(capacity_tokens).read_tokens,
        )

    def _hit_tokens(self, capacity_tokens: int) -> Ints:
        """Return what each reuse hits. A prefix is dropped from its end, so a part of it may be left."""
        units = self._reuses.unit_tokens
        room_tokens = min(capacity_tokens, self.working_set_tokens) - self._distances
        return np.asarray((room_tokens // units * units).clip(0, self._reuses.hit_tokens))
