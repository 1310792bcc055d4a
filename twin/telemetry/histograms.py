"""Latencies and lengths are reported as histograms, because percentiles cannot be averaged."""

from bisect import bisect_left
from collections import Counter
from collections.abc import Iterable
from itertools import accumulate
from typing import NamedTuple

from twin.schema import Message
from twin.specs.sample import Bins, Histogram

NEGLIGIBLE = 1e-9
"""A count or a denominator this small is rounding error, and dividing by it could overflow."""
LATENCY_EDGES_S = (0.0, *(float(f"{2 ** (step / 4) / 1000:.3g}") for step in range(81)))
"""The standard edges run from 1 ms to 17 minutes. There are four to a doubling, so they are 19% apart."""
MAX_LENGTH_EXPONENT = 40


class HistogramBin(NamedTuple):
    """Values lie evenly between the edges. If the edges are equal, the bin is open and has no upper edge."""

    low: float
    high: float
    observations: float


class Latency(Message):
    """A latency's mean and percentiles are in seconds."""

    mean: float
    p50: float
    p99: float


def latency_bin(value_s: float) -> tuple[float, float | None]:
    """Return the edges of the standard bin for a latency. The last bin has no upper edge."""
    upper = bisect_left(LATENCY_EDGES_S, value_s, lo=1)
    low_s = LATENCY_EDGES_S[upper - 1]
    if upper == len(LATENCY_EDGES_S):
        return low_s, None
    return low_s, LATENCY_EDGES_S[upper]


def length_bin(tokens: float) -> tuple[float, float]:
    """Return the powers of two on either side of a length."""
    exponent = max(0, round(tokens) - 1).bit_length()
    high = 1 << min(exponent, MAX_LENGTH_EXPONENT)
    return high // 2, high


def histogram_of(values_s: Iterable[float]) -> Histogram:
    """Count latencies into the standard bins."""
    values_s = list(values_s)
    counts = Counter(map(latency_bin, values_s))
    return Histogram(bins=[(low, high, count) for (low, high), count in counts.items()], sum_s=sum(values_s))


def lengths_of(tokens: Iterable[int]) -> Bins:
    """Count lengths into bins whose edges are powers of two."""
    counts = Counter(map(length_bin, tokens))
    return [(low, high, count) for (low, high), count in counts.items()]


def latency_of(bins: list[HistogramBin], sum_s: float) -> Latency | None:
    """Return the latency that the bins describe, or None if they are empty. They may overlap."""
    observations = sum(each.observations for each in bins)
    if observations < NEGLIGIBLE:
        return None
    cumulative = _CumulativeCounts(bins)
    return Latency(
        mean=sum_s / observations,
        p50=cumulative.value_at_rank(0.5 * observations),
        p99=cumulative.value_at_rank(0.99 * observations),
    )


class _CumulativeCounts:
    """Overlapping bins are cut at every edge into segments. Segment `i` ends at edge `i`."""

    def __init__(self, bins: list[HistogramBin]) -> None:
        edges = sorted({each.low for each in bins} | {each.high for each in bins})
        in_segment = [0.0] * len(edges)
        for low, high, observations in bins:
            first = bisect_left(edges, low)
            last = bisect_left(edges, high)
            if last <= first:  # an open bin's values are put at its lower edge
                in_segment[first] += observations
            for segment in range(first + 1, last + 1):
                in_segment[segment] += observations * (edges[segment] - edges[segment - 1]) / (high - low)
        self._edges = edges
        self._in_segment = in_segment
        self._up_to_edge = list(accumulate(in_segment))

    def value_at_rank(self, rank: float) -> float:
        """Return the value that has `rank` observations below it, interpolating within its segment."""
        segment = min(bisect_left(self._up_to_edge, rank), len(self._edges) - 1)
        upper_edge = self._edges[segment]
        if segment == 0 or not self._in_segment[segment]:
            return upper_edge
        share_above = (self._up_to_edge[segment] - rank) / self._in_segment[segment]
        return upper_edge - share_above * (upper_edge - self._edges[segment - 1])
