"""vLLM with its NIXL connector and, on request, the p2p tier of its offloading connector."""

import asyncio
from contextlib import suppress
from functools import cached_property
from uuid import uuid4

from aiohttp import web

from agents.emulator.engine import EmulatedEngine
from agents.emulator.fleet import HOST, find_by_side_port, port_of
from agents.emulator.metrics import MetricNames
from agents.emulator.request import Completion, Json, refusal

LEASE_S = 30
_HANDOVER_KEYS = ("remote_block_ids", "remote_engine_id", "remote_request_id", "remote_host", "remote_port")


class EmulatedVllm(EmulatedEngine):
    finishes_with_last_token = True
    metric_names = MetricNames(
        prefix="vllm",
        rank_label="engine",
        waiting="num_requests_waiting",
        running="num_requests_running",
        kv_usage="kv_cache_usage_perc",
        capacity="cache_config_info",
        capacity_label="kv_cache_size_tokens",
        requests="request_success",
        cached_tokens="prompt_tokens_cached_by_source",
        source_label="source",
        storage_source="disk",
        other_sources=("p2p", "external_unspecified"),
        tpot="request_time_per_output_token_seconds",
        prompt_lengths="request_prompt_tokens",
        output_lengths="request_generation_tokens",
    )

    @cached_property
    def _leases(self) -> set[str]:
        """A lease is the id of a prefilled request whose KV waits for decode to pull it."""
        return set()

    def own_routes(self) -> list[web.RouteDef]:
        return [web.post("/emulated/pull", self._serve_pull), web.post("/emulated/read", self._serve_read)]

    def requested_rank(self, request: web.Request, body: Json) -> object:
        # vLLM ignores a rank that is not a whole number.
        with suppress(KeyError, ValueError):
            return int(request.headers["X-data-parallel-rank"])
        return None

    def check(self, body: Json) -> None:
        if body.get("model") not in (None, self.model):
            raise refusal(f"the model {body['model']} does not exist", web.HTTPNotFound)
        if body.get("stream_options") and not body.get("stream"):
            raise refusal("stream_options needs stream")

    async def obtain_kv(self, completion: Completion) -> None:
        params = completion.body.get("kv_transfer_params") or {}
        if not isinstance(params, dict):
            raise refusal("kv_transfer_params must be an object")
        if params.get("do_remote_prefill"):
            await self._pull_from_prefill(completion, params)
            return
        # With no hand-over, even a decode engine computes the prompt, and says nothing.
        tiers = params.get("kv_load_tiers")
        is_storage_off = isinstance(tiers, list) and all(tier.get("medium") == "CPU" for tier in tiers)
        if is_storage_off:
            load = self._load_from_peer(completion, params.get("remote_kv_source"))
        else:
            load = self.load_from_store(completion)
        await self.prefill(completion, load)
        if params.get("do_remote_decode"):
            completion.reply_fields["kv_transfer_params"] = self._lease_kv(completion)

    def _lease_kv(self, completion: Completion) -> Json:
        """Hold the KV for a while, and return the params with which decode pulls it."""
        lease = uuid4().hex
        self._leases.add(lease)
        asyncio.get_running_loop().call_later(LEASE_S, self._leases.discard, lease)
        return {
            "remote_block_ids": [[0]],
            "remote_engine_id": self.instance.name,
            "remote_request_id": lease,
            "remote_host": HOST,
            "remote_port": port_of(self.instance),
            "do_remote_prefill": True,
            "do_remote_decode": False,
            "tp_size": self.instance.tp,
            "remote_num_tokens": completion.prompt_tokens,
            "remote_prefill_cached_tokens": completion.cached_tokens,
        }

    async def _pull_from_prefill(self, completion: Completion, params: Json) -> None:
        for key in _HANDOVER_KEYS:
            if not params.get(key):
                raise refusal(f"kv_transfer_params lacks {key}")
        peer = next((each for each in self.fleet.instances if each.name == params["remote_engine_id"]), None)
        pulled = None
        if peer and completion.choices == 1:  # One lease serves one sequence.
            pulled = await self.call_peer(peer, "pull", {"lease": str(params["remote_request_id"])})
        if not pulled:
            raise refusal("the KV transfer failed", web.HTTPInternalServerError)
        completion.cached_tokens = params.get("remote_prefill_cached_tokens") or 0
        self.metrics.count_cached(completion.rank, "external_unspecified", completion.prompt_tokens)

    async def _serve_pull(self, request: web.Request) -> web.Response:
        body = await request.json()
        if body["lease"] not in self._leases:
            raise web.HTTPNotFound
        self._leases.remove(body["lease"])
        return web.json_response({"sent": True})

    async def _load_from_peer(self, completion: Completion, source: object) -> int:
        """Return the tokens that the peer read over the p2p tier. As in vLLM, a miss is silent."""
        if not self.instance.experimental_p2p_port:
            return 0
        if not isinstance(source, dict) or not source.get("kv_request_id"):
            return 0
        peer = find_by_side_port(self.fleet, source.get("remote_host"), source.get("remote_port"))
        if peer is None:
            return 0
        tokens = self.stored_tokens(completion)
        if not await self.call_peer(peer.instance, "read", {"rank": peer.rank, "tokens": tokens}):
            return 0
        self.metrics.count_cached(completion.rank, "p2p", tokens)
        return tokens

    async def _serve_read(self, request: web.Request) -> web.Response:
        body = await request.json()
        await self.timer.read(body["rank"], body["tokens"])
        return web.json_response({"read": True})
