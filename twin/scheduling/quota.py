"""Packing one prefill engine's pass, so that engines in lockstep finish at about the same time."""

from bisect import bisect_right
from collections.abc import Callable
from functools import partial

CHUNK_STEP_TOKENS = 64


def chunk_within(attention_s: Callable[[int, int], float], cached: int, new: int, budget_s: float) -> int:
    """The most whole steps of `new` tokens, after `cached` ones, whose attention fits the budget."""
    sizes = range(CHUNK_STEP_TOKENS, new, CHUNK_STEP_TOKENS)
    return CHUNK_STEP_TOKENS * bisect_right(sizes, budget_s, key=partial(attention_s, cached))
