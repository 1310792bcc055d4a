"""The scheduler of prefill and decode moves each ticket through its queues, as the policies choose.

    submit:    join the queue of one decode instance
    dispatch:  reserve KV space on one of that instance's engines, and join the prefill queue;
               then take a prefill engine, and choose who reads the cached KV from storage

Decode is chosen first because prefill sends its KV there layer by layer, so the room must already exist.
"""

from collections import deque
from statistics import median
from typing import Final, Generic

from twin.scheduling.decode_queue import DecodeQueue
from twin.scheduling.engine_map import EngineMap
from twin.scheduling.ledger import EngineLoad, InstanceLoad, Ledger, NodeLoad
from twin.scheduling.policies import PLACEMENTS, READ_POLICIES
from twin.scheduling.policies.base import PolicyError, ReadChoice, Thresholds
from twin.scheduling.priority import enqueue
from twin.scheduling.ticket import Stage, TicketT, held
from twin.specs.plan import Plan
from twin.specs.policy import SchedulerSettings

RETAINED: Final = ReadChoice(0, "decode retains the KV, so nothing is read")
SECOND_PATH_OFF: Final = ReadChoice(0, "the second path is off")


class Scheduler(Generic[TicketT]):
    """Only the dispatcher calls these methods, and it gives each ticket's events in order."""

    def __init__(self, engine_map: EngineMap, plan: Plan) -> None:
        self.ledger = Ledger(engine_map)
        self.decode_queues: dict[InstanceLoad, DecodeQueue[TicketT]] = {}
        self.prefill_queue = deque[TicketT]()
        self._engine_map = engine_map
        self._decode = self.ledger.pool("decode")
        self._prefill = self.ledger.pool("prefill")
        self._placements = {name: kind(self.ledger, plan.seed) for name, kind in PLACEMENTS.items()}
        self._changed_instances: dict[InstanceLoad, None] = {}
        """Only these decode instances may be able to admit more than at the last dispatch."""
        self.follow(plan)

    # A ticket's life.

    def submit(self, ticket: TicketT) -> None:
        """Queue the ticket for decode. With no instance in service, it stays out of every queue."""
        ticket.reserved_tokens = self._tokens_to_reserve(ticket)
        if ticket.retained_by and self._return_to_retained_kv(ticket):
            return
        ticket.retained_by = None
        if self._decode.instances_in_service:
            pinned = ticket.pinned_to and self._decode.in_service(ticket.pinned_to)
            instance = pinned.instance if pinned else self.placement.choose_decode_instance(ticket)
            if instance not in self.decode_queues or not instance.in_service:
                raise self._policy_error("chose no decode instance that is in service")
            ticket.decode_instance = instance
            queue = self.decode_queues[instance]
            queue.add(ticket, self._class_overtakes)
            # A ticket that waits behind others changes nothing yet.
            if queue.tickets[0] is ticket:
                self._changed_instances[instance] = None

    def dispatch(self) -> list[TicketT]:
        """Place as many tickets as can start now, and return them."""
        if self._changed_instances:
            for instance in self._changed_instances:
                self._admit_to_decode(instance)
            self._changed_instances.clear()

        placed = []
        while self.prefill_queue:
            engine = self.placement.choose_prefill_engine(self.prefill_queue[0], self._thresholds)
            if engine is None:
                break
            if self._prefill.engines.get(engine.id) is not engine or not engine.in_service:
                raise self._policy_error(f"chose {engine.mapped}, which is not a prefill engine in service")
            ticket = self.prefill_queue.popleft()
            self._start_prefill(ticket, engine)
            placed.append(ticket)
        return placed

    def place_on(self, ticket: TicketT, prefill: EngineLoad, decode: EngineLoad) -> None:
        """Place a ticket that is in no queue."""
        ticket.reserved_tokens = self._tokens_to_reserve(ticket)
        decode.add(ticket.reserved_tokens)
        ticket.decodes_on = decode
        self._start_prefill(ticket, prefill)

    def read_done(self, ticket: TicketT) -> None:
        if ticket.prefill_reader:
            ticket.prefill_reader.read_queue_tokens -= ticket.prefill_read_tokens
            ticket.prefill_reader = None
        if ticket.decode_reader:
            ticket.decode_reader.read_queue_tokens -= ticket.decode_read_tokens
            ticket.decode_reader = None
        if ticket.read_ahead_tokens:
            self._release_read_ahead(ticket)

    def prefill_done(self, ticket: TicketT) -> None:
        self.read_done(ticket)  # Some engines never say when a read ends.
        engine = held(ticket.prefills_on)
        engine.remove(ticket.input_tokens)
        engine.prompts -= 1
        engine.node.update_least_loaded()
        ticket.stage = Stage.DECODING

    def finished(self, ticket: TicketT) -> None:
        self._release_decode(ticket)
        ticket.stage = Stage.FINISHED

    def withdraw(self, ticket: TicketT) -> None:
        """Take back a ticket that is not yet placed, so that it can be dropped or submitted again."""
        if ticket.stage is Stage.WAITING_FOR_PREFILL:
            self.prefill_queue.remove(ticket)
            self._release_read_ahead(ticket)
            self._release_decode(ticket)
            ticket.decodes_on = None
        elif ticket.decode_instance:
            self.decode_queues[ticket.decode_instance].remove(ticket)
            self._changed_instances[ticket.decode_instance] = None
        ticket.decode_instance = None
        ticket.stage = Stage.WAITING_FOR_DECODE

    # The steps of placing a ticket.

    def _tokens_to_reserve(self, ticket: TicketT) -> int:
        needed = ticket.input_tokens + self._tokens_beyond_prompt
        return min(needed, self.ledger.decode_capacity_tokens)

    def _return_to_retained_kv(self, ticket: TicketT) -> bool:
        """Reserve room on the engine that retains the ticket's KV. Return False if it must queue instead."""
        engine = self._decode.in_service(ticket.retained_by)
        if engine is None or not self.placement.has_room(engine, ticket):
            return False
        if not self.decode_queues[engine.instance].overtake(ticket, engine, self._settings.overtakes):
            return False
        self._reserve_decode(ticket, engine)
        return True

    def _admit_to_decode(self, instance: InstanceLoad) -> None:
        """Give decode engines to the instance's queue, in order, until the first ticket must wait."""
        queue = self.decode_queues.get(instance)
        while queue and queue.tickets and not self._is_too_far_ahead(instance):
            engine = self._choose_decode_engine(instance, queue.tickets)
            if engine is None:
                if not instance.tokens:
                    raise self._policy_error(f"left a request waiting at {instance.name}, which is empty")
                return
            if engine.instance is not instance or not self.placement.has_room(engine, queue.tickets[0]):
                raise self._policy_error(
                    f"chose {engine.mapped}, which is no engine of {instance.name} with room"
                )
            ticket = queue.pop_first()
            self._reserve_decode(ticket, engine)
            if self._most_read_ahead_tokens is not None:
                ticket.read_ahead_tokens = ticket.hit_tokens
                instance.read_ahead_tokens += ticket.hit_tokens

    def _choose_decode_engine(self, instance: InstanceLoad, tickets: deque[TicketT]) -> EngineLoad | None:
        first = tickets[0]
        pinned = first.pinned_to and self._decode.in_service(first.pinned_to)
        if pinned and pinned.instance is instance:
            return pinned if self.placement.has_room(pinned, first) else None
        return self.placement.choose_decode_engine(instance, tickets)

    def _is_too_far_ahead(self, instance: InstanceLoad) -> bool:
        """Return whether the instance's requests have more than `read_ahead_s` of reading left.

        One more would only wait for its read, while it held memory in which others' KV could be retained.
        """
        most = self._most_read_ahead_tokens
        return most is not None and instance.read_ahead_tokens > most

    def waits_for_reads(self, queue: DecodeQueue[TicketT]) -> bool:
        """Return whether the first ticket in a queue has room, and only `read_ahead_s` holds it back."""
        if not queue.tickets or not self._is_too_far_ahead(queue.instance):
            return False
        return any(self.placement.has_room(engine, queue.tickets[0]) for engine in queue.instance.engines)

    def _reserve_decode(self, ticket: TicketT, engine: EngineLoad) -> None:
        engine.add(ticket.reserved_tokens)
        ticket.decodes_on = engine
        ticket.stage = Stage.WAITING_FOR_PREFILL
        enqueue(self.prefill_queue, ticket, self._class_overtakes)

    def _release_decode(self, ticket: TicketT) -> None:
        engine = held(ticket.decodes_on)
        engine.remove(ticket.reserved_tokens)
        self._changed_instances[engine.instance] = None

    def _release_read_ahead(self, ticket: TicketT) -> None:
        instance = held(ticket.decodes_on).instance
        instance.read_ahead_tokens -= ticket.read_ahead_tokens
        ticket.read_ahead_tokens = 0
        self._changed_instances[instance] = None

    def _start_prefill(self, ticket: TicketT, engine: EngineLoad) -> None:
        engine.add(ticket.input_tokens)
        engine.prompts += 1
        engine.node.update_least_loaded()
        ticket.prefills_on = engine
        ticket.stage = Stage.PREFILLING
        self._choose_reader(ticket, engine.node, held(ticket.decodes_on).node)

    def _choose_reader(self, ticket: TicketT, prefill: NodeLoad, decode: NodeLoad) -> None:
        tokens = ticket.hit_tokens
        if ticket.retained_by:
            tokens = 0
            choice = RETAINED
        elif self._has_second_path:
            choice = self._read_policy.choose(tokens, prefill, decode)
        else:
            choice = SECOND_PATH_OFF
        ticket.read_reason = choice.reason
        ticket.prefill_read_tokens = tokens - choice.decode_tokens
        ticket.decode_read_tokens = choice.decode_tokens
        prefill.read_queue_tokens += ticket.prefill_read_tokens
        decode.read_queue_tokens += ticket.decode_read_tokens
        ticket.prefill_reader = prefill
        ticket.decode_reader = decode

    def _policy_error(self, problem: str) -> PolicyError:
        return PolicyError(f"The placement {self._settings.placement} {problem}.")

    # Changes to the cluster.

    def set_engines(self, engine_map: EngineMap) -> None:
        """Let engines join and leave. The decode queues must be empty, and `follow` must come next."""
        self._engine_map = engine_map
        self.ledger.set_engines(engine_map)
        self.decode_queues.clear()

    def follow(self, plan: Plan) -> None:
        """Apply a plan to every ticket that is not yet placed."""
        settings: SchedulerSettings = plan.switches
        self._settings = settings
        self._class_overtakes = settings.class_overtakes
        self._has_second_path = settings.second_path
        self._tokens_beyond_prompt = settings.output_reserve_tokens + self._engine_map.state_tokens
        self._thresholds = Thresholds(plan.alpha_tokens, plan.beta_tokens)
        self.placement = self._placements[settings.placement]
        self.placement.follow(plan.switches)
        self._read_policy = READ_POLICIES[settings.read_by](settings, self._engine_map.block_tokens)
        self._most_read_ahead_tokens = self._read_ahead_limit(plan)
        self._set_read_rates(plan)
        for instance in self._decode.instances:
            self.decode_queues.setdefault(instance, DecodeQueue(instance))
        self.reconsider_queues()

    def reconsider_queues(self) -> None:
        """Have the next dispatch look at every decode queue, since any of them may now have room."""
        for instance in self._decode.instances:
            self._changed_instances[instance] = None

    def _read_ahead_limit(self, plan: Plan) -> float | None:
        """Return one decode instance's share of the tokens that the cluster can read in `read_ahead_s`."""
        settings = self._settings
        if settings.read_ahead_s is None or not self._decode.instances:
            return None
        reading_nodes = len(self._prefill.nodes)
        if settings.second_path:
            reading_nodes += len(self._decode.nodes)
        node_tokens_per_s = plan.alpha_tokens / settings.alpha_s
        return settings.read_ahead_s * (node_tokens_per_s * reading_nodes / len(self._decode.instances))

    def _set_read_rates(self, plan: Plan) -> None:
        efficiency = self._engine_map.cluster.calibration.storage_efficiency
        for pool in self.ledger.pools.values():
            for node in pool.nodes:
                node.read_bytes_per_s = sum(
                    plan.read_bytes_per_s.get(spec.name, efficiency * spec.storage_bytes_per_s)
                    for spec in node.specs
                )
            usual = median(node.read_bytes_per_s for node in pool.nodes)
            is_scaled = self._read_policy.uses_read_rates and usual > 0
            for node in pool.nodes:
                node.alpha_scale = node.read_bytes_per_s / usual if is_scaled else 1
