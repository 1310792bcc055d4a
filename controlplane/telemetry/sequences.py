"""A boot's sequence numbers tell a sample that comes out of order from one that comes again."""

from bisect import bisect_right
from dataclasses import dataclass

MAX_GAPS = 4096
"""A boot remembers this many of its newest gaps. A sample from an older gap passes for a repeat."""

Gap = list[int]
"""A gap is the first and the last of some consecutive numbers that are not stored."""


@dataclass
class StoredNumbers:
    """Every number up to the highest is stored, but for those in the gaps, which are in order."""

    highest: int
    gaps: list[Gap]

    def add(self, first: int, last: int) -> bool:
        """Note the numbers that one sample stands for, and return whether that sample is new."""
        if last > self.highest:
            if first > self.highest + 1:
                self.gaps = [*self.gaps, [self.highest + 1, first - 1]][-MAX_GAPS:]
            self.highest = last
            return True
        index = bisect_right(self.gaps, first, key=lambda gap: gap[0]) - 1
        if index < 0 or last > self.gaps[index][1]:
            return False
        gap_first, gap_last = self.gaps[index]
        rest = [gap for gap in ([gap_first, first - 1], [last + 1, gap_last]) if gap[0] <= gap[1]]
        self.gaps = [*self.gaps[:index], *rest, *self.gaps[index + 1 :]][-MAX_GAPS:]
        return True
