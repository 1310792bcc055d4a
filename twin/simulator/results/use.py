"""Recording each resource's utilisation over a run, in a bounded number of points."""

from math import ceil, log2
from typing import Any, NamedTuple

import numpy as np

from twin.scheduling.scheduler import Scheduler
from twin.simulator.results.record import UseSeries

MOST_POINTS = 200
SHORTEST_INTERVAL_S = 1 / 16


class UseReading(NamedTuple):
    """A reading gives every resource in `RESOURCES` at one moment, in one of these two forms."""

    busy_s: dict[str, list[float]]
    """Each link or processor has been busy for this long so far. A duplex link has a time for each way."""
    held_shares: dict[str, float]
    """Requests hold this share of each memory now."""


class UseRecorder:
    """When the series is full, every other point is dropped and the interval doubles."""

    def __init__(self, first: UseReading, least_duration_s: float) -> None:
        """`least_duration_s` is how long the run is known to last."""
        self._interval_s = 2.0 ** ceil(log2(max(SHORTEST_INTERVAL_S, least_duration_s / MOST_POINTS)))
        self._readings = [first]

    @property
    def next_s(self) -> float:
        """The next reading must be taken at this time."""
        return len(self._readings) * self._interval_s

    def add(self, reading: UseReading) -> None:
        self._readings.append(reading)
        if len(self._readings) > MOST_POINTS:
            self._readings = self._readings[::2]
            self._interval_s *= 2

    def series(self) -> UseSeries:
        readings = self._readings if len(self._readings) > 1 else self._readings * 2
        use = {}
        for name in readings[0].busy_s:
            busy_s = np.diff([reading.busy_s[name] for reading in readings], axis=0)
            use[name] = busy_s.max(axis=1) / self._interval_s  # A duplex link is as busy as its busier way.
        for name in readings[0].held_shares:
            use[name] = np.array([reading.held_shares[name] for reading in readings[1:]])
        ends_s = np.arange(1.0, len(readings)) * self._interval_s
        return UseSeries(ends_s, {name: values.clip(0, 1) for name, values in use.items()})


def decode_slots_share(scheduler: Scheduler[Any]) -> float:
    """Return the share of decode's KV space that is reserved. An instance with a queue counts as full."""
    capacity_tokens = scheduler.ledger.decode_capacity_tokens
    shares = [
        1 if queue.tickets else instance.tokens / capacity_tokens / len(instance.engines)
        for instance, queue in scheduler.decode_queues.items()
    ]
    return sum(shares) / len(shares)
