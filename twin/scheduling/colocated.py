"""The scheduler of a colocated pool, where one engine serves the whole of a request.

It reserves no KV space. A colocated engine shares blocks between requests, and so only the engine knows
whether one more fits.
"""

from collections import deque
from typing import Final, Generic

from twin.scheduling.ledger import EngineLoad, Ledger
from twin.scheduling.policies.base import PlacementPolicy, PolicyError, Thresholds
from twin.scheduling.priority import enqueue
from twin.scheduling.ticket import Stage, TicketT, held
from twin.specs.plan import Plan

READS_ITS_OWN: Final = "a colocated engine reads for itself"


class ColocatedScheduler(Generic[TicketT]):
    """Only the dispatcher calls these methods, and it gives each ticket's events in order."""

    def __init__(self, ledger: Ledger, plan: Plan, placement: PlacementPolicy) -> None:
        self.queue = deque[TicketT]()
        self._pool = ledger.pool("colocated")
        self.follow(plan, placement)

    def follow(self, plan: Plan, placement: PlacementPolicy) -> None:
        self._settings = plan.switches
        self._thresholds = Thresholds(plan.alpha_tokens, plan.colocated_beta_tokens or plan.beta_tokens)
        self._placement = placement

    def suits(self, ticket: TicketT) -> bool:
        """Return whether the prompt has too few new tokens to need prefill.

        A router cannot know what has been evicted, so it counts as cached whatever was computed before.
        """
        return ticket.input_tokens - ticket.reusable_tokens < self._settings.disaggregate_tokens

    def submit(self, ticket: TicketT) -> None:
        ticket.stage = Stage.WAITING_FOR_COLOCATED
        ticket.is_colocated = True
        ticket.retained_by = None
        enqueue(self.queue, ticket, self._settings.class_overtakes)

    def dispatch(self) -> list[TicketT]:
        placed = []
        while self.queue and self._pool.instances_in_service:
            engine = self._placement.choose_colocated_engine(self.queue[0], self._thresholds)
            if engine is None:
                break
            if self._pool.engines.get(engine.id) is not engine or not engine.in_service:
                raise PolicyError(
                    f"The placement {self._settings.placement} chose {engine.mapped}, "
                    "which is not a colocated engine in service."
                )
            ticket = self.queue.popleft()
            self.place_on(ticket, self._pool.in_service(ticket.pinned_to) or engine)
            placed.append(ticket)
        return placed

    def place_on(self, ticket: TicketT, engine: EngineLoad) -> None:
        """Place a ticket that is in no queue."""
        ticket.reserved_tokens = ticket.input_tokens + self._settings.output_reserve_tokens
        engine.add(ticket.reserved_tokens)
        engine.prompts += 1
        engine.prompt_tokens += ticket.input_tokens
        ticket.is_colocated = True
        ticket.prefills_on = engine
        ticket.decodes_on = engine
        ticket.prefill_read_tokens = ticket.hit_tokens
        ticket.read_reason = READS_ITS_OWN
        ticket.stage = Stage.PREFILLING

    def prefill_done(self, ticket: TicketT) -> None:
        engine = held(ticket.prefills_on)
        engine.prompts -= 1
        engine.prompt_tokens -= ticket.input_tokens
        ticket.stage = Stage.DECODING

    def finished(self, ticket: TicketT) -> None:
        held(ticket.decodes_on).remove(ticket.reserved_tokens)
        ticket.stage = Stage.FINISHED

    def withdraw(self, ticket: TicketT) -> None:
        self.queue.remove(ticket)
        ticket.is_colocated = False
        ticket.stage = Stage.WAITING_FOR_DECODE
