"""vLLM with its NIXL connector and, on request, the p2p tier of its offloading connector."""

import asyncio
from contextlib import suppress
from functools import cached_property
from http import HTTPStatus
from uuid import uuid4

from aiohttp import web

from agents.emulator.apis.chat import VllmChat
from agents.emulator.apis.completions import VllmCompletions
from agents.emulator.apis.messages import VllmMessages
from agents.emulator.apis.responses import VllmResponses
from agents.emulator.engine import EmulatedEngine, EngineApis, always_answer
from agents.emulator.fleet import HOST, find_by_side_port, port_of
from agents.emulator.metrics import MetricNames
from agents.emulator.refusal import RefusalError, Stage
from agents.emulator.request import Completion, Json

LEASE_S = 30
_HANDOVER_KEYS = ("remote_block_ids", "remote_engine_id", "remote_request_id", "remote_host", "remote_port")


class EmulatedVllm(EmulatedEngine):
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
        local_source="local_cache_hit",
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

    def make_apis(self) -> EngineApis:
        return EngineApis(
            chat=VllmChat(self.model),
            completions=VllmCompletions(self.model),
            messages=VllmMessages(self.model),
            responses=VllmResponses(self.model, self.options.response_store),
        )

    def own_routes(self) -> list[web.RouteDef]:
        return [
            web.get("/health", always_answer({})),
            web.post("/emulated/pull", self._serve_pull),
            web.post("/emulated/read", self._serve_read),
        ]

    def requested_rank(self, request: web.Request, body: Json) -> object:
        # vLLM ignores a rank that is not a whole number.
        with suppress(KeyError, ValueError):
            return int(request.headers["X-data-parallel-rank"])
        return None

    def check_model(self, body: Json) -> None:
        if body.get("model") not in (None, self.model):
            raise RefusalError(f"the model {body['model']} does not exist", HTTPStatus.NOT_FOUND)

    def check(self, request: web.Request, completion: Completion) -> None:
        # The header overrides the body. vLLM ignores a header that is not a whole number.
        with suppress(KeyError, ValueError):
            completion.given_priority = int(request.headers["X-Vllm-Priority"])
        _check_transfer_params(completion)
        self._check_admission(completion)
        limit = min(self.max_model_len, self.metrics.capacity_tokens)
        if completion.prompt_tokens + completion.output_tokens > limit:
            raise RefusalError(f"the prompt and its answer may have at most {limit} tokens")

    def queue_order(self, completion: Completion) -> float:
        return completion.given_priority or 0

    def _check_admission(self, completion: Completion) -> None:
        """Apply vLLM's `max_num_queued_reqs`, which counts every sample that waits or runs, on all ranks."""
        limit = self.options.max_queued_requests
        if limit is None:
            return
        unfinished = sum(each.choices for each in self.in_flight)
        if unfinished + completion.choices > limit:
            message = "The engine is currently busy and cannot accept new requests."
            raise RefusalError(message, HTTPStatus.SERVICE_UNAVAILABLE)

    async def obtain_kv(self, completion: Completion) -> None:
        params = completion.body.get("kv_transfer_params") or {}
        if params.get("do_remote_prefill"):
            await self._pull_from_prefill(completion, params)
            return
        # With no hand-over, even a decode engine computes the prompt, and says nothing.
        tiers = params.get("kv_load_tiers")
        is_storage_off = isinstance(tiers, list) and all(tier.get("medium") == "CPU" for tier in tiers)
        if is_storage_off:
            load = self._load_from_peer(completion, params.get("remote_kv_source"))
        else:
            load = self.load_cached(completion)
        await self.prefill(completion, load)
        if params.get("do_remote_decode"):
            completion.reply_fields["kv_transfer_params"] = self._lease_kv(completion)

    def _lease_kv(self, completion: Completion) -> Json:
        """Hold the KV for a while, and return the params with which decode pulls it."""
        lease = uuid4().hex
        self._leases.add(lease)
        asyncio.get_running_loop().call_later(LEASE_S, self._leases.discard, lease)
        handover = {
            "remote_block_ids": [[0]],
            "remote_engine_id": self.instance.name,
            "remote_request_id": lease,
            "remote_host": HOST,
            "remote_port": port_of(self.instance),
            "do_remote_prefill": True,
            "do_remote_decode": False,
            "tp_size": self.instance.tp,
            "remote_num_tokens": completion.prompt_tokens,
        }
        if not self.options.omit_prefill_cached_tokens:
            handover["remote_prefill_cached_tokens"] = completion.cached_tokens
        return handover

    async def _pull_from_prefill(self, completion: Completion, params: Json) -> None:
        peer = next((each for each in self.fleet.instances if each.name == params["remote_engine_id"]), None)
        pulled = None
        if peer and completion.choices == 1:  # One lease serves one sequence.
            pulled = await self.call_peer(peer, "pull", {"lease": str(params["remote_request_id"])})
        if not pulled:
            raise RefusalError("the KV transfer failed", HTTPStatus.INTERNAL_SERVER_ERROR)
        # Decode computed none of the prompt, so by its own count all of it was cached.
        prefill_count = params.get("remote_prefill_cached_tokens")
        completion.cached_tokens = (
            prefill_count if isinstance(prefill_count, int) else completion.prompt_tokens
        )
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


def _check_transfer_params(completion: Completion) -> None:
    params = completion.body.get("kv_transfer_params") or {}
    if not isinstance(params, dict):
        raise RefusalError("kv_transfer_params must be an object", stage=Stage.SCHEMA)
    if not params.get("do_remote_prefill"):
        return
    for key in _HANDOVER_KEYS:
        if not params.get(key):
            raise RefusalError(f"kv_transfer_params lacks {key}")
    if completion.wants_prompt_logprobs:
        # A real engine can die of this. The emulator only refuses, so that a router's mistake shows.
        message = "decode has no logits for a prompt that was handed over, so it cannot give prompt logprobs"
        raise RefusalError(message, HTTPStatus.INTERNAL_SERVER_ERROR)
