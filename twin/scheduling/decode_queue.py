"""A decode instance's queue, which is first come, first served but for requests whose KV is retained."""

from collections import deque
from typing import Generic, TypeVar

from twin.scheduling.ledger import EngineLoad, InstanceLoad
from twin.scheduling.ticket import Ticket

T = TypeVar("T", bound=Ticket)

CROWDED = 1.25
"""Lockstep waits for the engine with most requests, so none takes a turn back past this times the mean."""


class DecodeQueue(Generic[T]):
    def __init__(self, instance: InstanceLoad) -> None:
        self.instance = instance
        self.tickets = deque[T]()
        self._overtaken = 0
        """This many requests with retained KV have passed the ticket that is now first."""

    def append(self, ticket: T) -> None:
        self.tickets.append(ticket)
        self.instance.queued_tokens += ticket.reserved_tokens

    def remove(self, ticket: T) -> None:
        self.tickets.remove(ticket)
        self.instance.queued_tokens -= ticket.reserved_tokens

    def pop_first(self) -> T:
        ticket = self.tickets.popleft()
        self.instance.queued_tokens -= ticket.reserved_tokens
        self._overtaken = 0
        return ticket

    def overtake(self, engine: EngineLoad, most_overtakes: int) -> bool:
        """Let a request skip the queue to reach the engine that retains its KV. Return whether it may."""
        engines = self.instance.engines
        requests = sum([each.requests for each in engines])
        if engine.requests > 1 + CROWDED * requests / len(engines):
            return False
        if not self.tickets:
            return True
        if self._overtaken >= most_overtakes:
            return False
        self._overtaken += 1
        return True
