"""Chooses a request's cluster, by its `model` or by the stored response that it names."""

import asyncio
import time
from contextlib import suppress
from typing import NamedTuple

from agents.gateway.bodies import Json
from agents.gateway.errors import Rejection
from agents.gateway.holders import response_not_found
from agents.gateway.stored_responses import tag_in
from agents.gateway.upstream import Upstream
from twin.scheduling.engine_map import EngineId

MIN_REFRESH_INTERVAL_S = 1
REFRESH_TIMEOUT_S = 2


class Holder(NamedTuple):
    upstream: Upstream
    engine: EngineId


class Upstreams:
    def __init__(self, upstreams: list[Upstream]) -> None:
        self.all = upstreams
        self._refreshed_at = 0.0

    async def for_model(self, fields: Json) -> Upstream:
        """Return the cluster that serves the model. A cluster's name is replaced by its base model's id."""
        for upstream in self.all:
            if upstream.plans.cluster and not upstream.models.has_looked.is_set():
                await upstream.models.has_looked.wait()
        model = fields.get("model")
        upstream = self.all[0] if len(self.all) == 1 else await self._find(model)
        cards = upstream.models.cards
        if model == upstream.name and cards and model not in cards:
            fields["model"] = next(iter(cards))
        return upstream

    def holder_of(self, response_id: str) -> Holder:
        tag = tag_in(response_id)
        if tag is None:
            raise response_not_found("no Twinpath gateway made a response with that id")
        for upstream in self.all:
            cluster = upstream.plans.cluster
            if cluster and tag in cluster.engines_by_tag:
                return Holder(upstream, cluster.engines_by_tag[tag])
        raise response_not_found("the engine that held that response is not one of this gateway's")

    async def list_models(self) -> list[Json]:
        """Return every model once. One that several clusters serve is listed under each cluster's name."""
        await self._refresh_models()
        cards = {}
        for upstream in self.all:
            base_model = next(iter(upstream.models.cards), None)
            for model, card in upstream.models.cards.items():
                if len(self._serving(model)) == 1:
                    cards[model] = card
                elif model == base_model:
                    cards[upstream.name] = card | {"id": upstream.name}
        if not cards:
            for upstream in self.all:
                upstream.plans.require_cluster()
            raise Rejection(502, "no engine lists its models")
        return list(cards.values())

    async def _find(self, model: str | None) -> Upstream:
        if not model:
            raise Rejection(400, f"model is required, since it chooses the cluster: {self._choices()}")
        if not self._serving(model) and time.monotonic() > self._refreshed_at + MIN_REFRESH_INTERVAL_S:
            self._refreshed_at = time.monotonic()  # An adapter may just have been loaded.
            await self._refresh_models()
        serving = self._serving(model)
        if len(serving) == 1:
            return serving[0]
        if serving:
            names = ", ".join(upstream.name for upstream in serving)
            raise Rejection(
                400, f"several clusters serve that model, so give one's name as the model: {names}"
            )
        if silent := [upstream.name for upstream in self.all if not upstream.models.cards]:
            raise Rejection(503, f"that model is unknown, but no engine of {silent[0]} has listed its models")
        raise Rejection(
            404, f"no cluster serves the model {model:.100}: {self._choices()}", {"param": "model"}
        )

    async def _refresh_models(self) -> None:
        """A cluster that does not answer at once keeps its last list, and so holds up no other."""
        refreshes = asyncio.gather(*(upstream.models.refresh() for upstream in self.all))
        with suppress(TimeoutError):
            await asyncio.wait_for(refreshes, REFRESH_TIMEOUT_S)

    def _serving(self, model: str) -> list[Upstream]:
        if named := [upstream for upstream in self.all if upstream.name == model]:
            return named
        base_model, _, _ = model.rpartition(":")  # SGLang names an adapter as MODEL:ADAPTER.
        exact = [upstream for upstream in self.all if model in upstream.models.cards]
        return exact or [upstream for upstream in self.all if base_model in upstream.models.cards]

    def _choices(self) -> str:
        choices = [" or ".join(dict.fromkeys([each.name, *each.models.cards])) for each in self.all]
        return f"give {'; '.join(choices)}"
