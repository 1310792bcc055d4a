"""A decode instance's queue, which is in order of class and arrival but for requests whose KV is retained."""

from collections import deque
from typing import Final, Generic

from twin.scheduling.ledger import EngineLoad, InstanceLoad
from twin.scheduling.priority import enqueue
from twin.scheduling.ticket import TicketT

CROWDED: Final = 1.25
"""An engine is crowded when it has this many times its instance's mean number of requests, plus one.

The engines step together and wait for the busiest, so a request does not return to a crowded one.
"""


class DecodeQueue(Generic[TicketT]):
    def __init__(self, instance: InstanceLoad) -> None:
        self.instance = instance
        self.tickets = deque[TicketT]()
        self._overtaken = 0
        """This many requests with retained KV have passed the ticket that is now first."""

    def add(self, ticket: TicketT, class_overtakes: int) -> None:
        enqueue(self.tickets, ticket, class_overtakes)
        self.instance.queued_tokens += ticket.reserved_tokens

    def remove(self, ticket: TicketT) -> None:
        if ticket is self.tickets[0]:
            self._overtaken = 0
        self.tickets.remove(ticket)
        self.instance.queued_tokens -= ticket.reserved_tokens

    def pop_first(self) -> TicketT:
        ticket = self.tickets.popleft()
        self.instance.queued_tokens -= ticket.reserved_tokens
        self._overtaken = 0
        return ticket

    def overtake(self, ticket: TicketT, engine: EngineLoad, most_overtakes: int) -> bool:
        """Let a request skip the queue to reach the engine that retains its KV. Return whether it may."""
        engines = self.instance.engines
        requests = sum([each.requests for each in engines])
        if engine.requests > 1 + CROWDED * requests / len(engines):
            return False
        if not self.tickets:
            return True
        if self._overtaken >= most_overtakes or self.tickets[0].priority > ticket.priority:
            return False
        self._overtaken += 1
        return True
