from math import inf

from hypothesis import given
from hypothesis import strategies as st

from twin.simulator.ranks import RankMaximum, RankMinimum

RANKS = 4
changes = st.lists(st.tuples(st.integers(0, RANKS - 1), st.integers(-3, 3).map(float)))


@given(changes)
def test_the_maximum_is_that_of_every_rank(changes):
    maximum = RankMaximum(RANKS)
    values = [0] * RANKS
    for rank, change in changes:
        maximum.add(rank, change)
        values[rank] += change
        assert maximum.largest == max(values)


@given(changes)
def test_the_minimum_is_that_of_every_rank(changes):
    minimum = RankMinimum(RANKS)
    values = [inf] * RANKS
    for rank, value in changes:
        minimum.set(rank, value)
        values[rank] = value
        assert minimum.smallest == min(values)
