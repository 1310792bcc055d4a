"""The DualPath paper's placement, with a method for each of its three rules, and one for colocated pools."""

from collections.abc import Sequence
from typing import Final

from mypy_extensions import mypyc_attr

from twin.scheduling.ledger import EngineLoad, InstanceLoad, Ledger
from twin.scheduling.policies.base import PlacementPolicy, Thresholds
from twin.scheduling.ticket import Ticket

Z_MARGIN: Final = 1.05
"""The paper sets its threshold Z this far above the mean load."""


@mypyc_attr(allow_interpreted_subclasses=True)
class Balanced(PlacementPolicy):
    decode_rule = "This instance holds the least KV of those in service."
    prefill_rule = "This is the least loaded engine, with nodes whose read queue is within alpha taken first."
    colocated_rule = "This engine holds the least KV of those whose waiting prompts are within beta."

    def __init__(self, ledger: Ledger, seed: int = 0) -> None:
        super().__init__(ledger, seed)
        self._next_node = 0
        self._next_colocated = 0

    def choose_decode_instance(self, ticket: Ticket) -> InstanceLoad:
        """Take the instance with the fewest tokens, queued ones included. This is decode's first phase."""
        best = self.decode.instances_in_service[0]
        for instance in self.decode.instances_in_service:
            if instance.tokens + instance.queued_tokens < best.tokens + best.queued_tokens:
                best = instance
        return best

    def choose_decode_engine(self, instance: InstanceLoad, queue: Sequence[Ticket]) -> EngineLoad | None:
        """Take the engine with the fewest requests among those within the threshold Z (the second phase).

        If none stays within Z, or none has fewer requests, take the engine with the fewest tokens.
        """
        ticket = queue[0]
        best = _with_fewest_tokens(instance.engines)
        if not self.has_room(best, ticket):
            return None
        most_tokens = self._load_threshold(instance, queue) - ticket.reserved_tokens
        for engine in instance.engines:
            if engine.requests < best.requests and engine.tokens <= most_tokens:
                best = engine
        return best

    def choose_prefill_engine(self, ticket: Ticket, thresholds: Thresholds) -> EngineLoad | None:
        """Take the least loaded engine that is within beta, preferring nodes with a short read queue."""
        # Ties go round the nodes. Otherwise a lightly loaded cluster would use only its first node.
        nodes = self.prefill.nodes
        first = self._next_node if self._next_node < len(nodes) else 0
        least_loaded = nodes[first]
        preferred = None
        for position in range(first - len(nodes), first):
            node = nodes[position]
            if node.fewest_tokens < least_loaded.fewest_tokens:
                least_loaded = node
            is_better = preferred is None or node.fewest_tokens < preferred.fewest_tokens
            if is_better and node.read_queue_tokens <= thresholds.alpha_tokens * node.alpha_scale:
                preferred = node
        if preferred is None or preferred.fewest_tokens > thresholds.beta_tokens:
            preferred = least_loaded
        if preferred.fewest_tokens > thresholds.beta_tokens:
            return None
        self._next_node = preferred.position + 1
        return preferred.least_loaded

    def choose_colocated_engine(self, ticket: Ticket, thresholds: Thresholds) -> EngineLoad | None:
        """Take the engine with the fewest tokens, among those whose waiting prompts are within beta."""
        # Ties go round the engines, which spreads the cached prefixes of a lightly loaded pool too.
        engines = self.colocated.engines_across_nodes
        in_turn = engines[self._next_colocated :] + engines[: self._next_colocated]
        within_beta = [
            each for each in in_turn if each.in_service and each.prompt_tokens <= thresholds.beta_tokens
        ]
        if not within_beta:
            return None
        engine = _with_fewest_tokens(within_beta)
        self._next_colocated = engines.index(engine) + 1
        return engine

    def _load_threshold(self, instance: InstanceLoad, queue: Sequence[Ticket]) -> int:
        """Return the paper's Z: just over an engine's mean load, with all of the queue that fits."""
        engines = len(instance.engines)
        capacity = self.ledger.decode_capacity_tokens
        instance_capacity = engines * capacity
        total = instance.tokens
        for ticket in queue:
            if total + ticket.reserved_tokens > instance_capacity:
                break
            total += ticket.reserved_tokens
        return min(capacity, int(Z_MARGIN * total / engines))


def _with_fewest_tokens(engines: list[EngineLoad]) -> EngineLoad:
    best = engines[0]
    for engine in engines:
        if engine.tokens < best.tokens:
            best = engine
    return best
