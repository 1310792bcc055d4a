"""Stack distances: how many tokens lie above a reuse's first token in the LRU stack."""

import numpy as np

from twin.analysis.cache_curve.reuses import Reuses
from twin.analysis.cache_curve.timeline import NO_REQUEST, Floats, Ints


def stack_distances(reuses: Reuses, stored: Ints) -> Ints:
    """Return the exact distances, in O(n log n) time. A reuse with no source is at the top of the stack.

    Above a source lies all that later requests have stored, less what has since moved out of their stretches.
    """
    has_source = np.flatnonzero(reuses.sources != NO_REQUEST)
    # A request's own reuses stay above one another as it is served. In this order none is taken off.
    order = has_source[np.lexsort([reuses.sources[has_source], reuses.requests[has_source]])]
    sources = reuses.sources[order]
    stored_so_far = stored.cumsum()
    stored_between = stored_so_far[reuses.requests[order] - 1] - stored_so_far[sources]
    distances = np.zeros_like(reuses.requests)
    distances[order] = stored_between - sums_of_earlier_and_greater(sources, reuses.moved_tokens[order])
    return distances


def sums_of_earlier_and_greater(keys: Ints, weights: Ints) -> Ints:
    """Return for each entry the sum of the weights of the earlier entries that have a greater key.

    This does a Fenwick tree's work with whole arrays, as a wavelet matrix does. A greater key first differs
    in one bit, where it has a 1. So each round takes one bit, among the entries whose higher bits agree.
    Those are neighbours, and still in their order, since each round ends in a stable partition by its bit.
    """
    sums = np.zeros_like(weights)
    places = np.arange(len(keys))
    for bit in reversed(range(int(keys.max(initial=0)).bit_length())):
        has_bit = (keys >> bit) & 1 == 1
        weights_with_bit = np.where(has_bit, weights, 0)
        sums_before = weights_with_bit.cumsum() - weights_with_bit
        starts_a_group = np.diff(keys >> (bit + 1), prepend=-1) != 0
        sums_before_group = np.maximum.accumulate(np.where(starts_a_group, sums_before, 0))
        sums += np.where(has_bit, 0, sums_before - sums_before_group)

        partition = np.argsort(has_bit, kind="stable")
        keys = keys[partition]
        weights = weights[partition]
        sums = sums[partition]
        places = places[partition]
    in_order = np.empty_like(sums)
    in_order[places] = sums
    return in_order


def steady_distances(reuses: Reuses, stored: Ints, times_s: Floats, rates: Floats) -> Ints:
    """Return the mean distances in a load without end, in which each request recurs at its rate.

    A reuse after a wait lies below the distinct tokens that are used within such a wait (Che's
    approximation). KV that is reused sooner counts until then, and any other KV for the whole wait.
    """
    has_source = reuses.sources != NO_REQUEST
    waits_s = np.where(has_source, times_s[reuses.requests] - times_s[reuses.sources], 0)
    order = np.argsort(waits_s)
    sorted_waits_s = waits_s[order]
    moved_per_s = (reuses.moved_tokens * rates[reuses.requests])[order]
    moved_sooner = (moved_per_s * sorted_waits_s).cumsum()
    unmoved_per_s = stored @ rates - moved_per_s.cumsum()
    distances = np.empty_like(reuses.requests)
    distances[order] = (moved_sooner + unmoved_per_s * sorted_waits_s).round()
    return distances + reuses.offset_tokens
