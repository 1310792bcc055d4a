"""vLLM with its NIXL connector and, on request, the p2p tier of its offloading connector."""

import asyncio
from contextlib import suppress
from functools import cached_property
from uuid import uuid4

from aiohttp import web

from agents.emulator.engine import Call, EmulatedEngine, Json, refusal
from agents.emulator.fleet import HOST, at_side_port, port_of

LEASE_S = 30
_HANDOVER = ("remote_block_ids", "remote_engine_id", "remote_request_id", "remote_host", "remote_port")


class Vllm(EmulatedEngine):
    @cached_property
    def _leases(self) -> set[str]:
        return set()

    def routes(self) -> list[web.RouteDef]:
        return [web.post("/emulated/pull", self._pull), web.post("/emulated/read", self._read_for_peer)]

    def rank_asked(self, request: web.Request, body: Json) -> object:
        """vLLM ignores a rank that is not a whole number."""
        with suppress(KeyError, ValueError):
            return int(request.headers["X-data-parallel-rank"])
        return None

    async def prepare(self, call: Call) -> None:
        params = call.body.get("kv_transfer_params") or {}
        if not isinstance(params, dict):
            raise refusal("kv_transfer_params must be an object")
        if params.get("do_remote_prefill"):
            await self._fetch(call, params)
            return
        # Without a hand-over even decode computes the prompt, and says nothing.
        tiers = params.get("kv_load_tiers")
        no_storage = isinstance(tiers, list) and all(each.get("medium") == "CPU" for each in tiers)
        await self.compute(
            call, self._from_peer(call, params.get("remote_kv_source")) if no_storage else None
        )
        if params.get("do_remote_decode"):
            self._leases.add(lease := uuid4().hex)
            asyncio.get_running_loop().call_later(LEASE_S, self._leases.discard, lease)
            where = [[0]], self.instance.name, lease, HOST, port_of(self.instance)
            call.extra["kv_transfer_params"] = dict(zip(_HANDOVER, where, strict=True)) | {
                "do_remote_prefill": True,
                "do_remote_decode": False,
                "tp_size": self.instance.tp,
                "remote_num_tokens": call.tokens,
                "remote_prefill_cached_tokens": call.cached_tokens,
            }

    async def _fetch(self, call: Call, params: Json) -> None:
        if missing := [key for key in _HANDOVER if not params.get(key)]:
            raise refusal(f"kv_transfer_params lacks {missing[0]}")
        peer = next((each for each in self.fleet.instances if each.name == params["remote_engine_id"]), None)
        single = len(call.texts) == 1 and (call.body.get("n") or 1) == 1  # one lease serves one sequence
        if not (
            peer and single and await self.ask(peer, "pull", {"lease": str(params["remote_request_id"])})
        ):
            raise refusal("the KV transfer failed", web.HTTPInternalServerError)
        call.cached_tokens = params.get("remote_prefill_cached_tokens") or 0
        self.metrics.cached(call.rank, "external_unspecified", call.tokens)

    async def _pull(self, request: web.Request) -> web.Response:
        if (lease := (await request.json())["lease"]) not in self._leases:
            raise web.HTTPNotFound
        self._leases.remove(lease)
        return web.json_response({"sent": True})

    async def _from_peer(self, call: Call, source: object) -> int:
        """Any miss is silent, and the prompt is recomputed."""
        if not (
            isinstance(source, dict) and source.get("kv_request_id") and self.instance.experimental_p2p_port
        ):
            return 0
        peer, tokens = (
            at_side_port(self.fleet, source.get("remote_host"), source.get("remote_port")),
            self.stored_tokens(call),
        )
        if not (peer and await self.ask(peer[0], "read", {"rank": peer[1], "tokens": tokens})):
            return 0
        self.metrics.cached(call.rank, "p2p", tokens)
        return tokens

    async def _read_for_peer(self, request: web.Request) -> web.Response:
        asked = await request.json()
        await self.pace.read(asked["rank"], asked["tokens"])
        return web.json_response({"read": True})
