"""The distribution of prompt or output lengths, from an engine's histogram and its token counters."""

from twin.specs.workload import Bin

MAX_BINS = 256
"""An observed workload holds no more bins than this."""
NEGLIGIBLE_COUNT = 1e-6
"""Counts are sums of rates, so an empty bucket may not be exactly zero."""
UNIFORM_AROUND_MEAN: Bin = (0.5, 1.5, 1)


def lengths_with_mean(histogram: list[Bin], mean_tokens: float) -> list[Bin]:
    """Return the histogram, scaled to this mean. If it is empty, return a uniform distribution.

    An engine's buckets are coarse, but the counters that give the mean are exact.
    """
    filled = [(low, high, count) for low, high, count in histogram if high and count > NEGLIGIBLE_COUNT]
    bins = sorted(filled)[-MAX_BINS:] or [UNIFORM_AROUND_MEAN]
    requests = sum(count for _, _, count in bins)
    tokens = sum((low + high) / 2 * count for low, high, count in bins)
    scale = mean_tokens * requests / tokens
    return [
        (round(low * scale, 1), round(high * scale, 1), float(f"{count:.4g}")) for low, high, count in bins
    ]
