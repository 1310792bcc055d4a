"""Packing one prefill engine's pass, so that engines in lockstep finish at about the same time."""

from bisect import bisect_right
from collections.abc import Callable

SMALLEST_CHUNK_TOKENS = 64
"""An empty pass takes this many whatever they cost, so that every prompt gets through."""


def chunk_within(attention_s: Callable[[int, int], float], cached: int, new: int, budget_s: float) -> int:
    """The most of `new` tokens, after `cached` ones, whose attention fits the budget."""
    return bisect_right(range(1, new + 1), budget_s, key=lambda tokens: attention_s(cached, tokens))
