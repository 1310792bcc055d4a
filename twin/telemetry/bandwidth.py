"""A node's storage bandwidth is learned from what it receives while it has reads under way."""

from dataclasses import dataclass
from math import exp
from typing import Self

MEMORY_S = 2
"""A reading's weight falls by a factor of e over this much busy time."""
MIN_BUSY_S = 1
"""A node has no measured rate until it has been seen reading for this long."""
HYSTERESIS = 1.25
"""A planned figure stands until the measured one differs from it by this factor."""
RECOVERED_WITHIN = 1.05
"""A node within this factor of its nominal rate is planned at that rate, like any healthy node."""
MIN_RATE_SHARE = 1 / 8
"""A link that is up is planned at no less than this share of line rate, so that reads show its recovery."""


@dataclass(slots=True, frozen=True)
class Bandwidth:
    """The sums of a node's recent reads decay only with busy time, so an idle node keeps its rate."""

    read_bytes: float = 0
    busy_s: float = 0

    @property
    def bytes_per_s(self) -> float | None:
        if self.busy_s < MIN_BUSY_S:
            return None
        return self.read_bytes / self.busy_s

    def after(self, bytes_per_s: float, busy: float, interval_s: float) -> Self:
        """Return the bandwidth after an interval in which reads were under way for the share `busy`."""
        if not busy:
            return self
        busy_s = busy * interval_s
        decay = exp(-busy_s / MEMORY_S)
        return type(self)(
            read_bytes=decay * self.read_bytes + bytes_per_s * interval_s,
            busy_s=decay * self.busy_s + busy_s,
        )

    def usable(self, line_bytes_per_s: float, efficiency: float, planned: float | None) -> float:
        """Return the rate to put in a plan. It stays at `planned` until the measurement is well away."""
        nominal = line_bytes_per_s * efficiency
        if self.bytes_per_s is None:
            return with_hysteresis(planned, nominal)
        measured = min(line_bytes_per_s, max(MIN_RATE_SHARE * line_bytes_per_s, self.bytes_per_s))
        if is_near(measured, nominal, RECOVERED_WITHIN):
            return nominal
        return with_hysteresis(planned, measured)


def with_hysteresis(planned: float | None, measured: float) -> float:
    """Return the planned figure while the measured one is near it, and otherwise the measured one."""
    if planned is not None and is_near(planned, measured):
        return planned
    return measured


def is_near(old: float, new: float, factor: float = HYSTERESIS) -> bool:
    return old / factor <= new <= old * factor
