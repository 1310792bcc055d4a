"""An aggregate is made of sums, ratios and histograms. Each adds across nodes and across seconds.

Means and percentiles do not add, so a ratio keeps both of its terms and a histogram keeps its counts.
`add` takes one reading, and `add_all` many.
`merge` takes another quantity of the same type, counted `weight` times.
"""

from collections import defaultdict
from collections.abc import Callable, Iterable
from dataclasses import dataclass
from functools import lru_cache
from typing import Protocol, Self, TypeVar

from twin.specs.sample import Bins, Histogram
from twin.telemetry.histograms import NEGLIGIBLE, HistogramBin, latency_bin

MAX_BINS = 256
"""Past this many bins, as when an agent keeps inventing edges, a histogram moves to the standard bins."""


def quotient(numerator: float | None, denominator: float | None) -> float | None:
    """Divide, or return None if a term is unknown or the denominator is next to nothing."""
    if numerator is None or denominator is None or denominator <= NEGLIGIBLE:
        return None
    return numerator / denominator


class Mergeable(Protocol):
    def merge(self, other: Self, weight: float = 1) -> None: ...


@dataclass(slots=True)
class Sum:
    """A sum is unknown, and not zero, until something is added to it."""

    value: float | None = None

    def add(self, value: float | None) -> None:
        if value is not None:
            self.value = (self.value or 0) + value

    def add_all(self, values: list[float | None]) -> None:
        if known := [value for value in values if value is not None]:
            self.add(sum(known))

    def merge(self, other: Self, weight: float = 1) -> None:
        if other.value is not None:
            self.value = (self.value or 0) + other.value * weight


@dataclass(slots=True)
class RatioSum:
    """A ratio divides two sums, such as bytes received by line rate. It is unknown until it has a reading."""

    numerator: float | None = None
    denominator: float = 0

    @property
    def value(self) -> float | None:
        return quotient(self.numerator, self.denominator)

    def add(self, numerator: float | None, out_of: float = 1) -> None:
        """Add a reading. With `out_of` left at 1, the ratio is the mean of the readings."""
        if numerator is not None:
            self.numerator = (self.numerator or 0) + numerator
            self.denominator += out_of

    def add_all(self, values: list[float | None]) -> None:
        """Add readings to a ratio that is their mean."""
        if known := [value for value in values if value is not None]:
            self.add(sum(known), out_of=len(known))

    def merge(self, other: Self, weight: float = 1) -> None:
        if other.numerator is not None:
            self.numerator = (self.numerator or 0) + other.numerator * weight
            self.denominator += other.denominator * weight


class HistogramSum:
    """A sum of histograms keeps all of their bins, which may have different edges and may overlap."""

    def __init__(self, standard_bin: Callable[[float], tuple[float, float | None]] = latency_bin) -> None:
        self.counts: dict[tuple[float, float], float] = {}
        """The counts are keyed by their bins' lower and upper edges."""
        self.sum_s: float | None = None
        """The sum of the values is known for latencies, and not for lengths."""
        self._standard_bin = standard_bin

    def bins(self) -> list[HistogramBin]:
        return [HistogramBin(low, high, count) for (low, high), count in self.counts.items()]

    def add(self, histogram: Histogram | None, interval_s: float) -> None:
        """Add one second's share of latencies that were counted over `interval_s`."""
        if histogram is not None:
            self.sum_s = (self.sum_s or 0) + histogram.sum_s / interval_s
            self.add_bins(histogram.bins, interval_s)

    def add_all(self, timed_histograms: list[tuple[Histogram, float]]) -> None:
        """Add one second's share of each histogram, which comes with the length of its interval."""
        if timed_histograms:
            sum_s = sum([histogram.sum_s / interval_s for histogram, interval_s in timed_histograms])
            self.sum_s = (self.sum_s or 0) + sum_s
            self.add_all_bins([(histogram.bins, interval_s) for histogram, interval_s in timed_histograms])

    def add_all_bins(self, timed_bins: Iterable[tuple[Bins, float]]) -> None:
        # Engines share their edges, so each pair of edges is rounded only once.
        totals: dict[tuple[float, float | None], list[float]] = {}
        for bins, interval_s in timed_bins:
            for low, high, count in bins:
                if total := totals.get((low, high)):  # A list is changed with no second look-up.
                    total[0] += count / interval_s
                else:
                    totals[low, high] = [count / interval_s]
        self.add_bins([(low, high, count) for (low, high), [count] in totals.items()])

    def add_bins(self, bins: Bins | None, interval_s: float = 1) -> None:
        """Add one second's share of values that were counted over `interval_s`."""
        if not bins:
            return
        for low, high, count in bins:
            edges = _rounded_edges(low, high)
            self.counts[edges] = self.counts.get(edges, 0) + count / interval_s
        if len(self.counts) > MAX_BINS:
            self._move_to_standard_bins()

    def merge(self, other: Self, weight: float = 1) -> None:
        if other.sum_s is not None:
            self.sum_s = (self.sum_s or 0) + other.sum_s * weight
        if not other.counts:
            return
        counts = self.counts
        for edges, count in other.counts.items():
            counts[edges] = counts.get(edges, 0) + count * weight
        if len(counts) > MAX_BINS:
            self._move_to_standard_bins()

    def _move_to_standard_bins(self) -> None:
        moved = [(*self._standard_bin((low + high) / 2), count) for low, high, count in self.bins()]
        self.counts = {}
        self.add_bins(moved)


@lru_cache(maxsize=4096)
def _rounded_edges(low: float, high: float | None) -> tuple[float, float]:
    """Round edges to three digits, so that nearly equal bins merge. An open bin gets two equal edges."""
    if high is None:
        high = low
    return float(f"{low:.3g}"), float(f"{high:.3g}")


Kind = TypeVar("Kind")
Quantity = TypeVar("Quantity", bound=Mergeable)


class ByKind(defaultdict[Kind, Quantity]):
    """This map has a quantity for each kind, such as each cache tier. A missing kind reads as unknown."""

    def merge(self, other: Self, weight: float = 1) -> None:
        for kind, quantity in other.items():
            self[kind].merge(quantity, weight)
