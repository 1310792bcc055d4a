"""These rules place a request that is not simply the next turn of a conversation that a dispatcher knows.

They follow consistent hashing with bounded loads (Mirrokni, Thorup and Zadimoghaddam, 2018): a request has a
first choice, which it gives up if that engine has well over its share.
"""

from collections import Counter, deque
from math import ceil
from statistics import fmean

from xxhash import xxh3_64_intdigest

from twin.scheduling.engine_map import EngineId
from twin.scheduling.ledger import EngineLoad, PoolLedger

LOAD_BOUND = 1.25
"""An engine may have this many times the mean load."""
SPARE_REQUESTS = 4
"""An engine may have this many requests more, since small counts differ widely by chance."""
STARTS_PER_ENGINE = 32
"""The starts of about this many conversations are remembered for each engine."""


class ConversationStarts:
    """This counts the conversations that have lately begun on each engine of a pool.

    Requests in flight would not do, because an agent that waits for a tool has none.
    """

    def __init__(self, pool: PoolLedger) -> None:
        self._pool = pool
        self._recent = deque[EngineId]()
        self._counts = Counter[EngineId]()

    def add(self, engine: EngineLoad) -> None:
        self._recent.append(engine.id)
        self._counts[engine.id] += 1
        while len(self._recent) > STARTS_PER_ENGINE * len(self._pool.engines):
            self._counts[self._recent.popleft()] -= 1

    def may_take_another(self, engine: EngineLoad) -> bool:
        mean = (len(self._recent) + 1) / len(self._pool.engines)
        return self._counts[engine.id] < ceil(LOAD_BOUND * mean)


def home_engine(conversation_key: int, pool: PoolLedger) -> EngineLoad | None:
    """Return the engine that every gateway chooses for the conversation, unless that engine is overloaded.

    This is rendezvous hashing, so an engine that joins or leaves moves only its own share of conversations.
    """
    engines = [engine for engine in pool.engines.values() if engine.in_service]

    def weight(engine: EngineLoad) -> int:
        return xxh3_64_intdigest(f"{conversation_key} {engine.id.instance} {engine.id.rank}".encode())

    home = max(engines, key=weight)
    return home if has_requests_to_spare(home, pool) else None


def has_requests_to_spare(engine: EngineLoad, pool: PoolLedger) -> bool:
    requests = [each.requests for each in pool.engines.values() if each.in_service]
    return engine.requests < LOAD_BOUND * fmean(requests) + SPARE_REQUESTS
