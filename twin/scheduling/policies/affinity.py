"""Prefix affinity sends a prompt back to the prefill engine that last saw it, as cache-aware routers do."""

from collections import OrderedDict
from collections.abc import Hashable, Sequence
from math import inf

from twin.scheduling.engine_map import EngineId
from twin.scheduling.ledger import EngineLoad, Ledger
from twin.scheduling.policies.balanced import Balanced
from twin.scheduling.policies.base import Thresholds
from twin.scheduling.ticket import Ticket

MOST_REMEMBERED_KEYS = 1_000_000


class PrefixAffinity(Balanced):
    prefill_rule = (
        "This is the least loaded engine. A prompt that was seen before would return to its engine."
    )

    def __init__(self, ledger: Ledger) -> None:
        super().__init__(ledger)
        # A prompt can have thousands of keys, for which cachetools' LRU is several times too slow.
        self._last_engines = OrderedDict[Hashable, EngineId]()

    def choose_prefill_engine(self, ticket: Ticket, thresholds: Thresholds) -> EngineLoad | None:
        """Take the engine that last saw half or more of the prompt, unless it is over beta.

        Otherwise take the least loaded engine. Such routers know nothing of read queues, so alpha is unused.
        """
        engine = self._last_engine_of(ticket.prefix)
        if engine is None or not engine.in_service or engine.tokens > thresholds.beta_tokens:
            engine = super().choose_prefill_engine(ticket, thresholds._replace(alpha_tokens=inf))
        if engine:
            self._remember(ticket.prefix, engine.id)
        return engine

    def _last_engine_of(self, prefix: Sequence[Hashable]) -> EngineLoad | None:
        second_half = prefix[len(prefix) // 2 :]
        for key in reversed(second_half):
            if key in self._last_engines:
                return self.prefill.engines.get(self._last_engines[key])
        return None

    def _remember(self, prefix: Sequence[Hashable], engine: EngineId) -> None:
        last_engines = self._last_engines
        for key in prefix:
            last_engines[key] = engine
            last_engines.move_to_end(key)
        while len(last_engines) > MOST_REMEMBERED_KEYS:
            last_engines.popitem(last=False)
