"""How long an LRU cache holds a prefix, in closed form.

A cache holds a prefix until other prefixes of the cache's whole size have been used. In steady state that
takes about the same time for every prefix (Che's approximation). That time is the cache's horizon.
"""

from collections.abc import Sequence
from math import inf
from typing import NamedTuple

import numpy as np

from twin.cost.cache_capacity import cache_tokens
from twin.specs.cluster import ClusterSpec
from twin.specs.policy import Switches
from twin.workloads.paced.sessions import HORIZONS_S, Floats, Sessions

Mix = Sequence[tuple[Sessions, float]]
"""These sessions share the caches, each at its own number of requests a second."""


class CacheHorizons(NamedTuple):
    """Each tier holds a prefix for this long after its last use."""

    hbm_s: float
    dram_s: float
    store_s: float


def cache_horizons(cluster: ClusterSpec, switches: Switches, mix: Mix) -> CacheHorizons:
    return CacheHorizons(*(horizon_s(tokens, mix) for tokens in cache_tokens(cluster, switches)))


def tokens_used_within(seconds: float, mix: Mix) -> float:
    """Return the distinct tokens that are used in that time, which is the cache that has that horizon."""
    return float(np.interp(seconds, HORIZONS_S, _tokens_of(mix)))


def horizon_s(capacity_tokens: float, mix: Mix) -> float:
    """Return how long a cache of this size holds a prefix."""
    return float(np.interp(capacity_tokens, _tokens_of(mix), HORIZONS_S, right=inf))


def _tokens_of(mix: Mix) -> Floats:
    return np.asarray(np.sum([rate * sessions.footprint_tokens for sessions, rate in mix], axis=0))
