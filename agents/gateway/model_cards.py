"""Asks a cluster's engines which models they serve, and what tokens cost with the first of those."""

import asyncio
import logging
from contextlib import suppress

import msgspec

from agents.gateway.bodies import Json
from agents.gateway.engine_client import PROBE_TIMEOUT_S, EngineClient
from agents.gateway.errors import EngineFailure, Rejection
from agents.gateway.plan_store import PlanStore
from agents.gateway.tokens.calibration import calibrate
from agents.gateway.tokens.prefixes import PrefixIndex
from agents.gateway.usage import count_in
from twin.scheduling.engine_map import MappedEngine

log = logging.getLogger(__name__)
REFRESH_S = 10
RETRY_S = 1
WAIT_FOR_TOPOLOGY_S = 0.05
FIRST_LOOK_S = 2
"""Requests wait up to this long for the first answer, so that even the first is routed and counted well."""
MAX_INSTANCES_ASKED = 3


class _ModelList(msgspec.Struct):
    data: list[Json]


class ModelCards:
    def __init__(self, engines: EngineClient, plans: PlanStore, prefixes: PrefixIndex) -> None:
        self.cards: dict[str, Json] = {}
        """These are the models by their ids, as an engine last listed them, with the base model first."""
        self.has_looked = asyncio.Event()
        self._engines = engines
        self._plans = plans
        self._prefixes = prefixes
        self._calibrated_for: object = None

    async def run(self) -> None:
        while self._plans.cluster is None:
            await asyncio.sleep(WAIT_FOR_TOPOLOGY_S)
        asyncio.get_running_loop().call_later(FIRST_LOOK_S, self.has_looked.set)
        while True:
            engine = await self.refresh()
            if engine:
                with suppress(EngineFailure, TimeoutError):
                    await self._calibrate(engine)
            self.has_looked.set()
            await asyncio.sleep(REFRESH_S if engine else RETRY_S)

    async def refresh(self) -> MappedEngine | None:
        """Update the cards, and return the engine that listed them, or None if none did."""
        cluster = self._plans.cluster
        for engine in cluster.front_ends()[:MAX_INSTANCES_ASKED] if cluster else ():
            text = await self._engines.get_text(engine.instance, "/v1/models")
            with suppress(msgspec.DecodeError):
                listed = msgspec.json.decode(text or "", type=_ModelList).data
                if cards := {card["id"]: card for card in listed if isinstance(card.get("id"), str)}:
                    self.cards = cards
                    return engine
        return None

    async def _calibrate(self, engine: MappedEngine) -> None:
        model, card = next(iter(self.cards.items()))
        self._prefixes.max_tokens = count_in(card, "max_model_len")
        checkpoint = (model, card.get("root"))
        # vLLM and SGLang both state the model's length. What does not is something else, such as a proxy.
        if checkpoint == self._calibrated_for or not self._prefixes.max_tokens:
            return

        async def count(body: Json) -> int | None:
            try:
                async with asyncio.timeout(PROBE_TIMEOUT_S):
                    reply = await self._engines.ask(engine, "/tokenize", {"model": model} | body)
            except Rejection as rejection:
                log.warning(
                    "%s refuses /tokenize, so estimates are rougher: %s", engine.id.instance, rejection
                )
                return None
            return count_in(reply, "count")

        self._prefixes.set_costs(await calibrate(count))
        self._calibrated_for = checkpoint
