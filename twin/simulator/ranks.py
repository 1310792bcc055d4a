"""An instance steps at the pace of its busiest rank. These keep track of that rank as the loads change.

Each searches the ranks only when the one that held the extreme gives it up.
"""

from math import inf


class RankMaximum:
    """Each rank has a value, which starts at 0."""

    def __init__(self, ranks: int) -> None:
        self.largest = 0.0
        self._values = [0.0] * ranks
        self._holder = 0

    def add(self, rank: int, change: float) -> None:
        value = self._values[rank] + change
        self._values[rank] = value
        if value > self.largest:
            self.largest = value
            self._holder = rank
        elif rank == self._holder:
            self.largest = max(self._values)
            self._holder = self._values.index(self.largest)


class RankMinimum:
    """Each rank has a value, which starts at infinity."""

    def __init__(self, ranks: int) -> None:
        self.smallest = inf
        self.values = [inf] * ranks
        self._holder = 0

    def set(self, rank: int, value: float) -> None:
        self.values[rank] = value
        if value <= self.smallest:
            self.smallest = value
            self._holder = rank
        elif rank == self._holder:
            self.smallest = min(self.values)
            self._holder = self.values.index(self.smallest)
