"""The scheduler: tell it what happened, and ask it what to dispatch."""

from collections import deque
from dataclasses import dataclass
from statistics import median
from typing import Generic

from twin.scheduling.decode import DecodeGroup, T
from twin.scheduling.prefill import BALLAST, PrefillLedger
from twin.scheduling.reads import Reader, tokens_for_decode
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
    block_tokens: int = 64
    prefill_engines_by_node: tuple[int, ...] = ()
    """By default every node has `prefill_engines_per_node`, which is otherwise the most that one has."""
    decode_node_by_engine: tuple[int, ...] = ()
    """By default the engines fill the nodes in order, `decode_engines_per_node` on each."""


class Scheduler(Generic[T]):
    """A ticket is given a decode engine, then a prefill engine, then the side that reads its cached KV."""

    def __init__(self, shape: Shape, plan: Plan) -> None:
        self.shape, size = shape, shape.decode_engines_per_instance
        self.prefill = PrefillLedger(
            shape.prefill_nodes, shape.prefill_engines_per_node, shape.prefill_engines_by_node
        )
        self.groups = [
            DecodeGroup[T](number * size, size, shape.decode_capacity_tokens)
            for number in range(shape.decode_instances)
        ]
        self._decode_nodes = shape.decode_node_by_engine or tuple(
            engine // shape.decode_engines_per_node for engine in range(shape.decode_instances * size)
        )
        self.decode_read_queue = [0] * (max(self._decode_nodes) + 1)
        self.prefill_queue = deque[T]()
        self._read_rates = [1.0] * shape.prefill_nodes, [1.0] * len(self.decode_read_queue)
        self._group_tokens = [0] * shape.decode_instances
        self._changed_groups = set[int]()
        self._turn = -1
        self.follow(plan)

    def follow(self, plan: Plan) -> None:
        """Applies to every ticket not yet dispatched."""
        self.plan, switches = plan, plan.switches
        self._placement, self._second_path = switches.placement, switches.second_path
        self._by_finish_time = switches.read_by == "finish-time"
        self._alpha_tokens, self._beta_tokens = plan.alpha_tokens, plan.beta_tokens
        self._reserve_tokens = switches.output_reserve_tokens + self.shape.state_tokens
        readers = self.shape.prefill_nodes + switches.second_path * len(self.decode_read_queue)
        tokens_per_s = plan.alpha_tokens / switches.alpha_s * readers / len(self.groups)
        for group in self.groups:
            group.most_unread_tokens = switches.read_ahead_s and switches.read_ahead_s * tokens_per_s
        self._changed_groups.update(range(len(self.groups)))

    def rate_readers(self, prefill: list[float], decode: list[float]) -> None:
        """What each node's storage NICs can deliver, in any one unit."""
        self._read_rates, usual = (prefill, decode), median(prefill)
        self.prefill.speeds = [rate / usual if usual and self._by_finish_time else 1 for rate in prefill]

    def avoid(self, prefill_engines: set[int], decode_instances: set[int]) -> None:
        """These finish what they have, and get nothing new. A side that would be left empty avoids none."""
        ledger, loads = self.prefill, self._group_tokens
        engines = {
            node * ledger.per_node + place: tokens
            for node, held in enumerate(ledger.tokens)
            for place, tokens in enumerate(held)
        }
        for engine, tokens in engines.items():
            avoided = engine in prefill_engines and len(prefill_engines) < len(engines)
            ledger.add(engine, BALLAST * (avoided - (tokens >= BALLAST)))
        for group, tokens in enumerate(loads):
            avoided = group in decode_instances and len(decode_instances) < len(loads)
            loads[group] = tokens % BALLAST + BALLAST * avoided

    def assume_held(self, decode_engine: int, tokens: int) -> None:
        """Work that it did not place, for asking what it would do."""
        group, rank = divmod(decode_engine, self.shape.decode_engines_per_instance)
        self.groups[group].tokens[rank] += tokens
        self._group_tokens[group] += tokens

    def adopt(self, ticket: T) -> None:
        """Count a ticket that another scheduler placed. An engine numbered -1 is done, or has left."""
        if ticket.prefill >= 0:
            self.prefill.add(ticket.prefill, ticket.input_tokens)
            self.prefill.read_queue[ticket.prefill // self.prefill.per_node] += ticket.prefill_read_tokens
        else:
            ticket.prefill_read_tokens = 0
        if ticket.decode >= 0:
            group, rank = divmod(ticket.decode, self.shape.decode_engines_per_instance)
            self.groups[group].reserve(ticket, rank)
            self.groups[group].unread_tokens += ticket.unread_tokens
            self._group_tokens[group] += ticket.reserved_tokens
            self.decode_read_queue[self._decode_nodes[ticket.decode]] += ticket.decode_read_tokens
        else:
            ticket.decode_read_tokens = ticket.unread_tokens = 0

    def withdraw(self, queued_at: set[int], reserved_at: set[int]) -> list[T]:
        """Take back, and return, the tickets that some decode instances have not yet begun.

        Those are all in the queues of `queued_at`, and all that wait for prefill with room at `reserved_at`.
        """
        tickets: list[T] = []
        for number in sorted(queued_at):
            queue = self.groups[number].queue
            self._group_tokens[number] -= sum(ticket.reserved_tokens for ticket in queue)
            tickets += queue
            queue.clear()
        staying = deque[T]()
        for ticket in self.prefill_queue:
            if ticket.decode // self.shape.decode_engines_per_instance in reserved_at:
                self._forget_unread(ticket)
                self.finished(ticket)
                tickets.append(ticket)
            else:
                staying.append(ticket)
        self.prefill_queue = staying
        return tickets

    def submit(self, ticket: T) -> None:
        """Decode's first phase: join the queue of the instance with the fewest tokens, queued or not."""
        loads, capacity = self._group_tokens, self.shape.decode_capacity_tokens
        needed = ticket.input_tokens + self._reserve_tokens
        ticket.reserved_tokens = needed if needed < capacity else capacity
        if ticket.home >= 0 and self._send_home(ticket):
            return
        if self._placement == "round-robin":
            group = (self._turn + 1) % len(loads)
            while loads[group] >= BALLAST:
                group = (group + 1) % len(loads)
            self._turn = group
        else:
            group = loads.index(min(loads))
        loads[group] += ticket.reserved_tokens
        self.groups[group].queue.append(ticket)
        self._changed_groups.add(group)

    def dispatch(self) -> list[T]:
        """The tickets that can start now, each with its placement."""
        queue, placed = self.prefill_queue, []
        while self._changed_groups:  # decode's second phase
            group = self.groups[self._changed_groups.pop()]
            queue += group.place_in_turn() if self._placement == "round-robin" else group.place_balanced()
        while queue and (engine := self._choose_prefill(queue[0])) is not None:
            ticket = queue.popleft()
            ticket.prefill = engine
            self.prefill.add(engine, ticket.input_tokens)
            self._choose_reader(ticket)
            placed.append(ticket)
        return placed

    def read_done(self, ticket: T) -> None:
        self.prefill.read_queue[ticket.prefill // self.prefill.per_node] -= ticket.prefill_read_tokens
        self.decode_read_queue[self._decode_nodes[ticket.decode]] -= ticket.decode_read_tokens
        ticket.prefill_read_tokens = ticket.decode_read_tokens = 0
        if ticket.unread_tokens:
            self._forget_unread(ticket)

    def _forget_unread(self, ticket: T) -> None:
        group = ticket.decode // self.shape.decode_engines_per_instance
        self.groups[group].unread_tokens -= ticket.unread_tokens
        self._changed_groups.add(group)
        ticket.unread_tokens = 0

    def prefill_done(self, ticket: T) -> None:
        self.prefill.add(ticket.prefill, -ticket.input_tokens)
        ticket.prefill = -1

    def finished(self, ticket: T) -> None:
        group = ticket.decode // self.shape.decode_engines_per_instance
        self.groups[group].release(ticket)
        self._group_tokens[group] -= ticket.reserved_tokens
        self._changed_groups.add(group)

    def cancel(self, ticket: T) -> None:
        """Forget a ticket at any stage. Cancelling twice, or after it finished, does nothing."""
        if ticket.prefill >= 0:
            self.read_done(ticket)
            self.prefill_done(ticket)
        elif ticket.decode >= 0 and ticket in self.prefill_queue:
            self.prefill_queue.remove(ticket)
        if ticket.decode >= 0:
            self._forget_unread(ticket)
            self.finished(ticket)
            return
        for number, group in enumerate(self.groups):
            if ticket in group.queue:
                group.queue.remove(ticket)
                self._group_tokens[number] -= ticket.reserved_tokens
                self._changed_groups.add(number)

    def _send_home(self, ticket: T) -> bool:
        group, loads = ticket.home // self.shape.decode_engines_per_instance, self._group_tokens
        if loads[group] < BALLAST and self.groups[group].place_at_home(ticket, self.plan.switches.overtakes):
            loads[group] += ticket.reserved_tokens
            self.prefill_queue.append(ticket)
        else:
            ticket.home = -1
        return ticket.home >= 0

    def _choose_prefill(self, ticket: T) -> int | None:
        if self._placement == "balanced":
            return self.prefill.balanced(self._alpha_tokens, self._beta_tokens)
        if self._placement == "affinity":
            return self.prefill.by_affinity(ticket, self._beta_tokens)
        return self.prefill.round_robin()

    def _choose_reader(self, ticket: T) -> None:
        prefill_node = ticket.prefill // self.prefill.per_node
        decode_node = self._decode_nodes[ticket.decode]
        hit, prefill_queue, decode_queue = ticket.hit_tokens, self.prefill.read_queue, self.decode_read_queue
        if ticket.home >= 0:
            ticket.reason = "decode has kept its KV"
            return
        if not self._second_path:
            on_decode, ticket.reason = 0, "the second path is off"
        elif self._by_finish_time:
            prefill = Reader(prefill_queue[prefill_node], self._read_rates[0][prefill_node])
            decode = Reader(decode_queue[decode_node], self._read_rates[1][decode_node])
            split = self.plan.switches.split_reads
            on_decode = tokens_for_decode(hit, prefill, decode, split, self.shape.block_tokens)
            who = "prefill" if not on_decode else "decode" if on_decode == hit else "a split"
            ticket.reason = f"{who} would finish the read soonest"
        elif decode_queue[decode_node] < prefill_queue[prefill_node]:
            on_decode, ticket.reason = hit, "decode's read queue is shorter"
        else:
            on_decode, ticket.reason = 0, "prefill's read queue is no longer than decode's"
        ticket.prefill_read_tokens, ticket.decode_read_tokens = hit - on_decode, on_decode
        prefill_queue[prefill_node] += hit - on_decode
        decode_queue[decode_node] += on_decode
