"""The gateway remembers which decode engine was asked to retain the KV of each conversation."""

import time
from typing import NamedTuple

from cachetools import FIFOCache

from agents.gateway.tokens.prefixes import Prompt
from twin.scheduling.engine_map import MappedEngine

MOST_TURNS = 100_000


class RetainedTurn(NamedTuple):
    engine: MappedEngine
    turn_id: str
    until: float


class RetainedTurns:
    def __init__(self) -> None:
        self._turns = FIFOCache[int, RetainedTurn](MOST_TURNS)

    def add(self, prompt: Prompt, engine: MappedEngine, turn_id: str, keep_s: float) -> None:
        self._turns[prompt.continuation_key] = RetainedTurn(engine, turn_id, time.monotonic() + keep_s)

    def take(self, prompt: Prompt) -> RetainedTurn | None:
        """Return the turn that this prompt goes on from, if it has not expired. Only one prompt gets it."""
        key = next((key for key in reversed(prompt.keys) if key in self._turns), None)
        if key is None:
            return None
        turn = self._turns.pop(key)
        return turn if turn.until > time.monotonic() else None
