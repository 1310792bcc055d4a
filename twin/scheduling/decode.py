"""Choosing a decode engine: first an instance, then one of its engines."""

from collections import deque
from typing import Generic, TypeVar

from twin.scheduling.ticket import Ticket

T = TypeVar("T", bound=Ticket)

HEADROOM = 1.05


class DecodeGroup(Generic[T]):
    """One instance's private queue, and each of its engines' unfinished requests and reserved tokens."""

    def __init__(self, engines: int, capacity_tokens: int) -> None:
        self.capacity_tokens = capacity_tokens
        self.queue = deque[T]()
        self.tokens = [0] * engines
        self.sequences = [0] * engines
        self._held_tokens = 0
        self._turn = -1

    def add(self, rank: int, tokens: int, sequences: int) -> None:
        self.tokens[rank] += tokens
        self.sequences[rank] += sequences
        self._held_tokens += tokens

    def threshold(self) -> float:
        """The paper's Z: a little over the mean load, once as much of the queue as can fit is placed."""
        total, capacity = self._held_tokens, self.capacity_tokens * len(self.tokens)
        for ticket in self.queue:
            if total + ticket.reserved_tokens > capacity:
                break
            total += ticket.reserved_tokens
        return HEADROOM * total / len(self.tokens)

    def balanced(self, needed: int, threshold: float) -> int | None:
        """Of the engines with room, the one with fewest requests that stays within Z; else the lightest."""
        tokens = self.tokens
        least = min(tokens)
        if least + needed > self.capacity_tokens:
            return None
        most = min(threshold, self.capacity_tokens) - needed
        if least > most:
            return tokens.index(least)
        return min([rank for rank, held in enumerate(tokens) if held <= most], key=self.sequences.__getitem__)

    def round_robin(self, needed: int) -> int | None:
        """The next engine with room."""
        engines, most = len(self.tokens), self.capacity_tokens - needed
        if min(self.tokens) > most:
            return None
        self._turn = (self._turn + 1) % engines
        while self.tokens[self._turn] > most:
            self._turn = (self._turn + 1) % engines
        return self._turn
