"""The times at which a paced workload sends its requests, and the order of those that have no session."""

from itertools import islice
from math import sqrt

import numpy as np

from twin.specs.workload import Workload
from twin.workloads.paced.sessions import Floats, Ints, Sessions, lone_benchmark_requests
from twin.workloads.resample import copy_of
from twin.workloads.trajectory import Trajectory

STRETCHES = 4
"""Each quarter of a run has exactly its share of the requests, since a result compares those quarters."""
_ARRIVALS_STREAM = 2
_TURNS_STREAM = 3
"""Joined to the seed, these keep the random arrivals and the choice of turns independent."""
_GOLDEN_SHARE = (sqrt(5) - 1) / 2


def poisson_times_s(workload: Workload, seed: int) -> Floats:
    gaps = np.random.default_rng([seed, _ARRIVALS_STREAM]).exponential(size=workload.paced_requests)
    return _stretched(gaps, workload)


def evenly_spread_turns(sessions: Sessions, count: int, seed: int) -> Ints:
    """Return a sequence of turns, any stretch of which has its due share of long waits and long prompts."""
    offset = np.random.default_rng([seed, _TURNS_STREAM]).random()
    shares = (offset + _GOLDEN_SHARE * np.arange(count)) % 1
    return np.asarray(sessions.turns_by_wait_and_length[(shares * len(sessions)).astype(np.int64)])


def lone_requests_in_order(
    workload: Workload, sessions: Sessions, seed: int, block_tokens: int
) -> tuple[list[Trajectory], Floats]:
    """Return the requests and their times. A trace keeps its order and its bursts, and repeats if it must."""
    count = workload.paced_requests
    if workload.benchmark:
        requests = list(islice(lone_benchmark_requests(workload, seed, block_tokens), count))
        return requests, poisson_times_s(workload, seed)

    recorded = sorted(sessions.lone_requests, key=lambda request: request.start_s or 0)
    requests = []
    for number in range(count):
        lap, position = divmod(number, len(recorded))
        # Each lap has block ids of its own, and unlike those of any copy within a resampled trace.
        requests.append(copy_of(recorded[position], lap * len(recorded)))
    gaps = np.diff([request.start_s or 0 for request in recorded])
    if not gaps.any():
        return requests, poisson_times_s(workload, seed)
    return requests, _stretched(np.resize([*gaps, gaps.mean()], count), workload)


def _stretched(gaps: Floats, workload: Workload) -> Floats:
    """Return times from 0, with gaps in these proportions, that fill each stretch of the run."""
    stretch_s = (workload.duration_s or 0) / STRETCHES
    times_s = []
    for number, stretch_gaps in enumerate(np.array_split(gaps, STRETCHES)):
        own_gaps = stretch_gaps if stretch_gaps.any() else np.ones(len(stretch_gaps))
        shares = (own_gaps.cumsum() - own_gaps) / own_gaps.sum()
        times_s.append((number + shares) * stretch_s)
    return np.concatenate(times_s)
