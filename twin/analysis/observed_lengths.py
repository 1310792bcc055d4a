"""The distribution of prompt or output lengths, from an engine's histogram and its token counters."""

from twin.specs.workload import Bin
from twin.telemetry.histograms import HistogramBin

MAX_BINS = 256
"""An observed workload holds no more bins than this."""
NEGLIGIBLE_COUNT = 1e-6
"""Counts are sums of rates, so an empty bucket may not be exactly zero."""
UNIFORM_AROUND_MEAN = HistogramBin(low=0.5, high=1.5, observations=1)


def lengths_with_mean(histogram: list[HistogramBin], mean_tokens: float) -> list[Bin]:
    """Return the histogram, scaled to this mean. If it is empty, return a uniform distribution.

    An engine's buckets are coarse, but the counters that give the mean are exact.
    """
    filled = [each for each in histogram if each.high and each.observations > NEGLIGIBLE_COUNT]
    bins = sorted(filled)[-MAX_BINS:] or [UNIFORM_AROUND_MEAN]
    requests = sum(each.observations for each in bins)
    tokens = sum((low + high) / 2 * count for low, high, count in bins)
    scale = mean_tokens * requests / tokens
    return [
        (round(low * scale, 1), round(high * scale, 1), float(f"{count:.4g}")) for low, high, count in bins
    ]
