"""Finds the stretches of a cluster's history in which its load was steady.

A stretch is tried at every reading, so what is found does not depend on where the history starts or ends.
"""

from bisect import bisect_left
from collections.abc import Iterable, Iterator, Sequence
from itertools import pairwise
from math import inf
from typing import NamedTuple

import numpy as np

from twin.analysis.observation import MIN_REQUESTS
from twin.telemetry.bandwidth import HYSTERESIS

LENGTHS_S = (120, 60)
"""A stretch has the first length where there is room, since its means are steadier, or else the second."""
MIN_COVERED_SHARE = 0.9
"""A few samples may be late or lost."""
MAX_QUARTERS_RATIO = 2
"""A burst in the middle of a stretch leaves its halves equal, so its quarters are compared too."""
MIN_ENGINES_SHARE = 0.99


class Reading(NamedTuple):
    """A reading sums one second or one minute of history."""

    start: int
    covered_s: int
    requests: float
    engine_s: float
    """This is the number of engines that compute prompts, summed over the covered seconds."""
    steered_s: float


class Stretch(NamedTuple):
    start: int
    end: int
    requests_per_s: float
    steered_share: float
    unevenness: float
    """The highest request rate of the stretch's parts is this many times the lowest."""


def candidates(readings: Sequence[Reading], width_s: int, engines: int) -> Iterator[Stretch]:
    """Yield every steady stretch of readings that are `width_s` wide, in which `engines` all reported."""
    if not readings:
        return
    first_start = readings[0].start
    slots = (readings[-1].start - first_start) // width_s + 1
    table = np.zeros((slots + 1, 4))
    for reading in readings:
        slot = (reading.start - first_start) // width_s
        table[slot + 1] = reading.covered_s, reading.requests, reading.engine_s, reading.steered_s
    covered_s, requests, engine_s, steered_s = table.cumsum(axis=0).T.tolist()

    def unevenness(first: int, length: int, parts: int) -> float:
        edges = [first + length * part // parts for part in range(parts + 1)]
        rates = [
            (requests[end] - requests[start]) / max(1, covered_s[end] - covered_s[start])
            for start, end in pairwise(edges)
        ]
        return max(rates) / min(rates) if min(rates) > 0 else inf

    for length_s in LENGTHS_S:
        length = length_s // width_s
        if length < 2:  # One reading cannot show whether the load changed within it.
            continue
        for first in range(slots - length + 1):
            last = first + length
            seconds = covered_s[last] - covered_s[first]
            served = requests[last] - requests[first]
            if seconds < MIN_COVERED_SHARE * length_s or served < MIN_REQUESTS:
                continue
            if engine_s[last] - engine_s[first] < MIN_ENGINES_SHARE * engines * seconds:
                continue
            of_quarters = unevenness(first, length, parts=min(4, length))
            if unevenness(first, length, parts=2) <= HYSTERESIS and of_quarters <= MAX_QUARTERS_RATIO:
                start = first_start + first * width_s
                steered_share = (steered_s[last] - steered_s[first]) / seconds
                yield Stretch(start, start + length_s, served / seconds, steered_share, of_quarters)


def without_overlaps(stretches: Iterable[Stretch], changes: Sequence[float]) -> list[Stretch]:
    """Choose stretches that overlap neither each other nor any of the sorted times at which a policy changed.

    The longer go first, then the steadier, then the newer. They are returned from the lightest load up.
    """
    chosen = []
    taken_seconds: set[int] = set()
    for stretch in sorted(stretches, key=_preference):
        spans_a_change = bisect_left(changes, stretch.start) != bisect_left(changes, stretch.end)
        seconds = range(stretch.start, stretch.end)
        if not spans_a_change and taken_seconds.isdisjoint(seconds):
            chosen.append(stretch)
            taken_seconds.update(seconds)
    return sorted(chosen, key=lambda stretch: (stretch.requests_per_s, stretch.start))


def _preference(stretch: Stretch) -> tuple[float, ...]:
    length_s = stretch.end - stretch.start
    return -length_s, round(stretch.unevenness, 2), -stretch.start
