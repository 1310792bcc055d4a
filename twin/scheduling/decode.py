"""Choosing a decode engine: first an instance, then one of its engines."""

from collections import deque
from typing import Generic, TypeVar

from twin.scheduling.ticket import Ticket

T = TypeVar("T", bound=Ticket)

HEADROOM = 1.05
CROWDED = 1.25
"""Lockstep waits for the engine with most requests, so none takes turns back past this times the mean."""


class DecodeGroup(Generic[T]):
    """One instance's private queue, and each of its engines' unfinished requests and reserved tokens."""

    def __init__(self, first_engine: int, engines: int, capacity_tokens: int) -> None:
        self.first_engine, self.capacity_tokens = first_engine, capacity_tokens
        self.queue = deque[T]()
        self.tokens = [0] * engines
        self.sequences = [0] * engines
        self.unread_tokens = 0
        self.most_unread_tokens: float | None = None
        """A request that only waits for its read would hold memory in which others' KV could be kept."""
        self._held_tokens = 0
        self._turn = -1
        self._overtaken = 0

    @property
    def reserved_share(self) -> float:
        return self._held_tokens / self.capacity_tokens / len(self.tokens)

    @property
    def waits_for_reads(self) -> bool:
        """Whether the first in the queue has room, and is held back only by the limit on unread tokens."""
        if not self.queue or self.most_unread_tokens is None:
            return False
        has_room = min(self.tokens) + self.queue[0].reserved_tokens <= self.capacity_tokens
        return has_room and self.unread_tokens > self.most_unread_tokens

    def place_balanced(self) -> list[T]:
        """Of engines with room, the one with fewest requests that stays within Z, else the lightest."""
        queue, tokens, sequences, placed = self.queue, self.tokens, self.sequences, list[T]()
        while queue:
            needed, least = queue[0].reserved_tokens, min(tokens)
            if least + needed > self.capacity_tokens:
                break
            if self.most_unread_tokens is not None:
                if self.unread_tokens > self.most_unread_tokens:
                    break
                queue[0].unread_tokens = queue[0].hit_tokens
                self.unread_tokens += queue[0].hit_tokens
            if not placed:
                threshold = self._threshold()
            rank, most = tokens.index(least), threshold - needed
            if least <= most:
                fewest, other = sequences[rank], 0
                for held in tokens:
                    if held <= most and sequences[other] < fewest:
                        rank, fewest = other, sequences[other]
                    other += 1  # noqa: SIM113 (a third quicker than enumerate, in the twin's hottest loop)
            placed.append(self._place(rank))
        return placed

    def _threshold(self) -> int:
        """The paper's Z: just over the mean load once the queue is placed, within what an engine holds."""
        total, full = self._held_tokens, self.capacity_tokens * len(self.tokens)
        for ticket in self.queue:
            if total + ticket.reserved_tokens > full or HEADROOM * total >= full:
                break
            total += ticket.reserved_tokens
        return min(self.capacity_tokens, int(HEADROOM * total / len(self.tokens)))

    def place_in_turn(self) -> list[T]:
        """Each gets the next engine with room."""
        placed = []
        while self.queue and min(self.tokens) <= (
            most := self.capacity_tokens - self.queue[0].reserved_tokens
        ):
            self._turn = (self._turn + 1) % len(self.tokens)
            while self.tokens[self._turn] > most:
                self._turn = (self._turn + 1) % len(self.tokens)
            placed.append(self._place(self._turn))
        return placed

    def place_at_home(self, ticket: T, overtakes: int) -> bool:
        """Ahead of the queue, whose first ticket is passed only so often. False if it must queue too."""
        rank, sequences = ticket.home - self.first_engine, self.sequences
        if (
            self.tokens[rank] + ticket.reserved_tokens > self.capacity_tokens
            or (self.queue and self._overtaken >= overtakes)
            or sequences[rank] > 1 + CROWDED * sum(sequences) / len(sequences)
        ):
            return False
        self._overtaken += bool(self.queue)
        self.reserve(ticket, rank)
        return True

    def _place(self, rank: int) -> T:
        self._overtaken = 0
        return self.reserve(self.queue.popleft(), rank)

    def reserve(self, ticket: T, rank: int) -> T:
        ticket.decode = self.first_engine + rank
        self.tokens[rank] += ticket.reserved_tokens
        self.sequences[rank] += 1
        self._held_tokens += ticket.reserved_tokens
        return ticket

    def release(self, ticket: T) -> None:
        rank = ticket.decode - self.first_engine
        self.tokens[rank] -= ticket.reserved_tokens
        self.sequences[rank] -= 1
        self._held_tokens -= ticket.reserved_tokens
        ticket.decode = -1
