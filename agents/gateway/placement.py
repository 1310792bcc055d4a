"""A placement is a request's ticket with the dispatcher and, once it is placed, the engines that serve it."""

import asyncio

from agents.gateway.tokens.prefixes import Prompt
from twin.scheduling.engine_map import EngineId, MappedEngine
from twin.scheduling.ledger import EngineLoad, Ledger
from twin.scheduling.ticket import Ticket, TurnEnds
from twin.specs.roles import Role


class Placement(Ticket):
    __slots__ = ("engines", "wait")

    def __init__(
        self, prompt: Prompt, has_store: bool, priority: int = 0, retained_by: EngineId | None = None
    ) -> None:
        stored_tokens = prompt.hit_tokens if has_store else 0
        super().__init__(prompt.tokens, stored_tokens, prompt.keys, retained_by, priority)
        self.reusable_tokens = prompt.seen_tokens
        this_turn = prompt.continuation_key
        # Plain text does not show where its first turn ended.
        first_turn = this_turn if prompt.conversation_key is None else prompt.conversation_key
        self.turn_ends = TurnEnds(first_turn, this_turn)
        self.engines: dict[Role, MappedEngine] = {}
        """The engines stay as they were at its placement, whatever becomes of the cluster afterwards."""
        self.wait: asyncio.Future[None] | None = None
        """A request that cannot be placed at once waits for this."""

    @property
    def retained(self) -> bool:
        """The request went to the decode engine that retains its KV, so that nothing is to be read."""
        return self.retained_by is not None

    @property
    def answering_engine(self) -> MappedEngine:
        return self.engines.get("colocated") or self.engines["decode"]

    def pin_to(self, engine: EngineId) -> None:
        """Have that engine serve the whole request. It has the prefix, so no other is remembered for it."""
        self.pinned_to = engine
        self.prefix = ()
        self.turn_ends = None
        self.hit_tokens = 0

    def note_engines(self) -> None:
        self.engines = {role: engine.mapped for role, engine in self.placed_on.items()}


def engines_avoiding(names: set[str], failed: Placement, ledger: Ledger) -> dict[Role, EngineLoad] | None:
    """Return the placement's engines, with those of the named instances replaced by the least loaded others.

    Return None if a pool has no other engine in service, or if decode has none with room.
    """
    engines = {}
    for role, used in failed.placed_on.items():
        candidates = [
            engine
            for engine in ledger.pool(role).engines.values()
            if engine.in_service and engine.id.instance not in names
        ]
        if role == "decode":
            most_tokens = ledger.decode_capacity_tokens - failed.reserved_tokens
            candidates = [engine for engine in candidates if engine.tokens <= most_tokens]
        if not candidates:
            return None
        engines[role] = used if used in candidates else min(candidates, key=lambda engine: engine.tokens)
    return engines
