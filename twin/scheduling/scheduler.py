"""The scheduler: tell it what happened, and ask it what to dispatch."""

from collections import deque
from dataclasses import dataclass
from typing import Generic

from twin.scheduling.decode import DecodeGroup, T
from twin.scheduling.prefill import PrefillLedger
from twin.specs.plan import Plan


@dataclass(frozen=True)
class Shape:
    """Engines are numbered from 0 on each side. Nodes that one engine spans count as one node."""

    prefill_nodes: int
    prefill_engines_per_node: int
    decode_instances: int
    decode_engines_per_instance: int
    decode_engines_per_node: int
    decode_capacity_tokens: int
    state_tokens: int = 0
    """A sequence's fixed state, as the tokens that would take the same HBM."""


class Scheduler(Generic[T]):
    """A ticket is given a decode engine, then a prefill engine, then the side that reads its cached KV."""

    def __init__(self, shape: Shape, plan: Plan) -> None:
        self.shape, self.plan = shape, plan
        self.prefill = PrefillLedger(shape.prefill_nodes, shape.prefill_engines_per_node)
        self.groups = [
            DecodeGroup[T](shape.decode_engines_per_instance, shape.decode_capacity_tokens)
            for _ in range(shape.decode_instances)
        ]
        decode_engines = shape.decode_instances * shape.decode_engines_per_instance
        self.decode_read_queue = [0] * (decode_engines // shape.decode_engines_per_node)
        self.prefill_queue = deque[T]()
        self._group_tokens = [0] * shape.decode_instances
        self._changed_groups: list[int] = []
        self._turn = -1

    def follow(self, plan: Plan) -> None:
        """Applies to every ticket not yet dispatched."""
        self.plan = plan

    def submit(self, ticket: T) -> None:
        """Decode's first phase: join the queue of the instance with the fewest tokens, queued ones included."""
        shape, switches, loads = self.shape, self.plan.switches, self._group_tokens
        needed = ticket.input_tokens + switches.output_reserve_tokens + shape.state_tokens
        ticket.reserved_tokens = needed = min(needed, shape.decode_capacity_tokens)
        if switches.placement == "round-robin":
            group = self._turn = (self._turn + 1) % len(loads)
        else:
            group = loads.index(min(loads))
        loads[group] += needed
        self.groups[group].queue.append(ticket)
        self._changed_groups.append(group)

    def dispatch(self) -> list[T]:
        """The tickets that can start now, each with its placement."""
        while self._changed_groups:
            self._choose_decode(self._changed_groups.pop())
        placed = []
        while self.prefill_queue and self._choose_prefill(self.prefill_queue[0]):
            ticket = self.prefill_queue.popleft()
            self._choose_reader(ticket)
            placed.append(ticket)
        return placed

    def read_done(self, ticket: T) -> None:
        self.prefill.read_queue[ticket.prefill // self.prefill.per_node] -= ticket.prefill_read_tokens
        self.decode_read_queue[ticket.decode // self.shape.decode_engines_per_node] -= (
            ticket.decode_read_tokens
        )
        ticket.prefill_read_tokens = ticket.decode_read_tokens = 0

    def prefill_done(self, ticket: T) -> None:
        self.prefill.add(ticket.prefill, -ticket.input_tokens)
        ticket.prefill = -1

    def finished(self, ticket: T) -> None:
        group, rank = divmod(ticket.decode, self.shape.decode_engines_per_instance)
        self.groups[group].add(rank, -ticket.reserved_tokens, -1)
        self._group_tokens[group] -= ticket.reserved_tokens
        if self.groups[group].queue:
            self._changed_groups.append(group)
        ticket.decode = -1

    def cancel(self, ticket: T) -> None:
        """Forget a ticket at any stage. Cancelling twice, or after it finished, does nothing."""
        if ticket.prefill >= 0:
            self.read_done(ticket)
            self.prefill_done(ticket)
        elif ticket in self.prefill_queue:
            self.prefill_queue.remove(ticket)
        if ticket.decode >= 0:
            self.finished(ticket)
        for number, group in enumerate(self.groups):
            if ticket in group.queue:
                group.queue.remove(ticket)
                self._group_tokens[number] -= ticket.reserved_tokens
                self._changed_groups.append(number)

    def _choose_decode(self, number: int) -> None:
        """Decode's second phase: hand out an instance's queue in order, until no engine has room."""
        group = self.groups[number]
        in_turn = self.plan.switches.placement == "round-robin"
        threshold = 0 if in_turn else group.threshold()
        while group.queue:
            needed = group.queue[0].reserved_tokens
            rank = group.round_robin(needed) if in_turn else group.balanced(needed, threshold)
            if rank is None:
                return
            group.add(rank, needed, 1)
            ticket = group.queue.popleft()
            ticket.decode = number * self.shape.decode_engines_per_instance + rank
            self.prefill_queue.append(ticket)

    def _choose_prefill(self, ticket: T) -> bool:
        plan = self.plan
        if plan.switches.placement == "balanced":
            engine = self.prefill.balanced(plan.alpha_tokens, plan.beta_tokens)
        elif plan.switches.placement == "affinity":
            engine = self.prefill.by_affinity(ticket, plan.beta_tokens)
        else:
            engine = self.prefill.round_robin()
        if engine is None:
            return False
        ticket.prefill = engine
        self.prefill.add(engine, ticket.input_tokens)
        return True

    def _choose_reader(self, ticket: T) -> None:
        prefill_node = ticket.prefill // self.prefill.per_node
        decode_node = ticket.decode // self.shape.decode_engines_per_node
        if not self.plan.switches.second_path:
            ticket.reason = "the second path is off"
        elif self.decode_read_queue[decode_node] < self.prefill.read_queue[prefill_node]:
            ticket.reason = "decode's read queue is shorter"
            ticket.decode_read_tokens = ticket.hit_tokens
            self.decode_read_queue[decode_node] += ticket.hit_tokens
            return
        else:
            ticket.reason = "prefill's read queue is no longer than decode's"
        ticket.prefill_read_tokens = ticket.hit_tokens
        self.prefill.read_queue[prefill_node] += ticket.hit_tokens
