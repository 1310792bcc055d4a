"""The requests of a load generator, such as `vllm bench serve`: independent, and of random lengths.

A trajectory here is one client's requests. All clients start at once, so a run opens with a burst.
"""

from collections.abc import Iterator
from itertools import cycle
from math import ceil

import numpy as np
from numpy.typing import NDArray

from twin.specs.workload import Benchmark, Lengths, Workload, bounds_of
from twin.workloads.trajectory import Turn, TurnTable


class SharedPrefixes:
    """This gives prompts their block ids. Those of a group's prefix are negative, and all others are new."""

    def __init__(self, prefix_tokens: int, block_tokens: int) -> None:
        self.block_tokens = block_tokens
        self.prefix_blocks = prefix_tokens // block_tokens
        self._next_id = 0

    def blocks_of(self, group: int, input_tokens: int) -> list[int]:
        prefix_ids = range(-(group + 1) * self.prefix_blocks, -group * self.prefix_blocks)
        first_id = self._next_id
        self._next_id += ceil(input_tokens / self.block_tokens) - self.prefix_blocks
        return [*prefix_ids, *range(first_id, self._next_id)]


class SharedPrefixTurns(TurnTable):
    """A turn gets its block ids as it is played, so one that is played again hits only its prefix."""

    __slots__ = ("_groups", "_prefixes")

    def __init__(self, turns: TurnTable, groups: list[int], prefixes: SharedPrefixes) -> None:
        hits = np.full(len(turns), prefixes.prefix_blocks * prefixes.block_tokens)
        super().__init__(turns.input_tokens, turns.output_tokens, hits)
        self._groups = groups
        self._prefixes = prefixes

    @property
    def block_tokens(self) -> int:
        return self._prefixes.block_tokens

    def starting_at(self, first_turn: int) -> Iterator[Turn]:
        for turn, group in zip(super().starting_at(first_turn), self._groups[first_turn:], strict=True):
            yield turn._replace(blocks=self._prefixes.blocks_of(group, turn.input_tokens))


def benchmark_turns(
    workload: Workload, benchmark: Benchmark, block_tokens: int, rng: np.random.Generator
) -> Iterator[TurnTable]:
    """Yield the requests of one client after another, without end."""
    prefixes = SharedPrefixes(benchmark.prefix_tokens, block_tokens)
    for requests in cycle(_requests_by_client(workload, benchmark)):
        inputs = _draw(benchmark.input_tokens, requests, rng)
        outputs = _draw(benchmark.output_tokens, requests, rng)
        turns = TurnTable(inputs, outputs, np.zeros(requests))
        if benchmark.prefix_tokens:
            groups = rng.integers(benchmark.prefix_groups, size=requests).tolist()
            turns = SharedPrefixTurns(turns, groups, prefixes)
        yield turns


def _requests_by_client(workload: Workload, benchmark: Benchmark) -> list[int]:
    """Share the requests out evenly. With a rate, each request is a client of its own."""
    if workload.rate:
        return [1]
    each, left_over = divmod(benchmark.requests_in(workload), workload.agents)
    return [each + 1 if client < left_over else max(1, each) for client in range(workload.agents)]


def _draw(lengths: Lengths, requests: int, rng: np.random.Generator) -> NDArray[np.int64]:
    shortest, longest = bounds_of(lengths)
    return rng.integers(shortest, longest, size=requests, endpoint=True)
