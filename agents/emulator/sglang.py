"""Emulates SGLang. In its disaggregated mode, prefill and decode meet in the request's bootstrap room."""

import asyncio
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass, field
from functools import cached_property
from http import HTTPStatus
from itertools import takewhile
from math import inf
from typing import Any, NamedTuple

from aiohttp import web

from agents.emulator.apis.chat import SglangChat
from agents.emulator.apis.completions import SglangCompletions
from agents.emulator.apis.messages import SglangMessages
from agents.emulator.apis.responses import SglangResponses
from agents.emulator.engine import EmulatedEngine, EngineApis, always_answer
from agents.emulator.fleet import find_by_side_port
from agents.emulator.metrics import MetricNames
from agents.emulator.refusal import RefusalError, Stage
from agents.emulator.request import Completion, Json
from agents.emulator.timer import TimedRequest
from twin.specs.roles import Role

BOOTSTRAP_TIMEOUT_S = 300
ROOM_RANGE = 2**63


class _BootstrapAddress(NamedTuple):
    host: object
    port: object
    room: int


@dataclass
class _BootstrapRoom:
    """A prefill instance holds a room for each request, in which it meets decode."""

    present: set[Role] = field(default_factory=set)
    decode_joined: asyncio.Event = field(default_factory=asyncio.Event)
    kv_sent: asyncio.Event = field(default_factory=asyncio.Event)
    prefill_rank: int = 0
    cached_tokens: int = 0


class EmulatedSglang(EmulatedEngine):
    _health_generations = 0
    metric_names = MetricNames(
        prefix="sglang",
        rank_label="dp_rank",
        waiting="num_queue_reqs",
        running="num_running_reqs",
        kv_usage="token_usage",
        capacity="max_total_num_tokens",
        requests="num_requests",
        cached_tokens="cached_tokens",
        source_label="cache_source",
        local_source="device",
        storage_source="storage",
        tpot="inter_token_latency_seconds",
        role_label="engine_type",
        prefill_times_first_token=False,
        prompt_lengths="prompt_tokens_histogram",
        output_lengths="generation_tokens_histogram",
    )

    @cached_property
    def _rooms(self) -> dict[int, _BootstrapRoom]:
        return {}

    @property
    def _is_colocated(self) -> bool:
        return self.instance.role == "colocated"

    def make_apis(self) -> EngineApis:
        return EngineApis(
            chat=SglangChat(self.model),
            completions=SglangCompletions(self.model),
            messages=SglangMessages(self.model),
            responses=SglangResponses(self.model, self.options.response_store and self._is_colocated),
        )

    def own_routes(self) -> list[web.RouteDef]:
        model_info = {"model_path": self.model, "served_model_name": self.model, "is_generation": True}
        server_info = model_info | {
            "dp_size": self.instance.dp,
            "tp_size": self.instance.tp,
            "disaggregation_mode": "null" if self._is_colocated else self.instance.role,
        }
        return [
            web.get("/health", self._generate_for_health),
            web.get("/health_generate", self._generate_for_health),
            web.get("/ready", always_answer({})),
            web.get("/emulated/counters", self._serve_counters),
            web.get("/server_info", always_answer(server_info)),
            web.get("/model_info", always_answer(model_info)),
            web.post("/emulated/room", self._serve_room),
        ]

    def requested_rank(self, request: web.Request, body: Json) -> object:
        rank = request.headers.get("X-Data-Parallel-Rank", body.get("routed_dp_rank"))
        first_room = _as_list(body.get("bootstrap_room"))[0]
        if rank is None and self.instance.role == "prefill" and type(first_room) is int:
            return first_room % self.instance.dp
        return rank

    def check_model(self, body: Json) -> None:
        """Accept the body. SGLang takes any model's name, except in its Responses API."""

    def check(self, request: web.Request, completion: Completion) -> None:
        """Accept the request. SGLang makes its checks once it has been asked for the first token."""

    def queue_order(self, completion: Completion) -> float:
        """Return the request's place. A higher priority goes first, and a request with none goes last."""
        return inf if completion.given_priority is None else -completion.given_priority

    async def obtain_kv(self, completion: Completion) -> None:
        self._check_in_tokenizer(completion)
        self._check_in_scheduler(completion)
        if self._is_colocated:
            await self.prefill(completion, self.load_cached(completion))
        else:
            await self._transfer_kv(completion)

    def _check_in_tokenizer(self, completion: Completion) -> None:
        if any(each.request_id == completion.request_id for each in self._arrived_before(completion)):
            raise RefusalError(
                f"Duplicate request ID detected: {completion.request_id}", stage=Stage.TOKENIZER
            )
        limit = self.options.max_model_len
        if limit and completion.prompt_tokens + completion.output_tokens > limit:
            message = f"Requested token count exceeds the model's maximum context length of {limit} tokens."
            raise RefusalError(message, stage=Stage.TOKENIZER)

    def _check_in_scheduler(self, completion: Completion) -> None:
        tokens = completion.prompt_tokens + completion.output_tokens
        capacity = self.metrics.capacity_tokens
        if tokens > capacity:
            raise _abort(
                f"Input length ({tokens} tokens) exceeds the maximum allowed length ({capacity} tokens)."
            )
        limit = self.options.max_queued_requests
        if limit is None:
            return
        on_rank = [each for each in self._arrived_before(completion) if each.rank == completion.rank]
        waiting = [each for each in on_rank if not each.has_kv]
        if len(waiting) >= limit:
            raise _abort("The request queue is full.", HTTPStatus.SERVICE_UNAVAILABLE)

    def _arrived_before(self, completion: Completion) -> Iterator[Completion]:
        return takewhile(lambda each: each is not completion, self.in_flight)

    async def _generate_for_health(self, request: web.Request) -> web.Response:
        """Generate one token, unless other requests show that the engine works. No metric counts it."""
        if not self.timer.waiting and not self.timer.running:
            self._health_generations += 1
            await self.timer.prefill(TimedRequest(rank=0, tokens=1))
        return web.Response()

    async def _serve_counters(self, request: web.Request) -> web.Response:
        return web.json_response({"health_generations": self._health_generations})

    async def _transfer_kv(self, completion: Completion) -> None:
        address = _bootstrap_address(completion)
        try:
            async with asyncio.timeout(BOOTSTRAP_TIMEOUT_S):
                if completion.samples > 1:
                    await asyncio.Event().wait()  # The samples share a room, so all but one wait for ever.
                if self.instance.role == "prefill":
                    await self._send_kv(completion, address.room)
                else:
                    await self._receive_kv(completion, address)
        except TimeoutError:
            raise _abort("the other engine never joined the room", HTTPStatus.INTERNAL_SERVER_ERROR) from None

    async def _send_kv(self, completion: Completion, room_number: int) -> None:
        if room_number % self.instance.dp != completion.rank:
            raise _abort("routed_dp_rank conflicts with bootstrap_room")
        with self._enter_room(room_number, "prefill") as room:
            await room.decode_joined.wait()
            await self.prefill(completion, self.load_cached(completion))
            completion.output_tokens = 1
            room.prefill_rank = completion.rank
            room.cached_tokens = completion.cached_tokens
            room.kv_sent.set()

    async def _receive_kv(self, completion: Completion, address: _BootstrapAddress) -> None:
        peer = find_by_side_port(self.fleet, address.host, address.port)
        sent = await self.call_peer(peer.instance, "room", {"room": address.room}) if peer else None
        if not sent or completion.body.get("disagg_prefill_dp_rank") not in (None, sent["rank"]):
            raise _abort("the KV transfer failed", HTTPStatus.INTERNAL_SERVER_ERROR)
        completion.cached_tokens = sent["cached_tokens"]

    async def _serve_room(self, request: web.Request) -> web.Response:
        """Let decode join a room on this prefill instance, and answer when the KV has been sent."""
        body = await request.json()
        try:
            with self._enter_room(body["room"], "decode") as room:
                room.decode_joined.set()
                await room.kv_sent.wait()
        except RefusalError:
            raise web.HTTPConflict from None
        return web.json_response({"rank": room.prefill_rank, "cached_tokens": room.cached_tokens})

    @contextmanager
    def _enter_room(self, number: int, role: Role) -> Iterator[_BootstrapRoom]:
        room = self._rooms.setdefault(number, _BootstrapRoom())
        if role in room.present:
            raise _abort("two requests share a bootstrap_room", HTTPStatus.INTERNAL_SERVER_ERROR)
        room.present.add(role)
        try:
            yield room
        finally:
            room.present.remove(role)
            if not room.present:
                del self._rooms[number]


def _abort(message: str, status: HTTPStatus = HTTPStatus.BAD_REQUEST) -> RefusalError:
    return RefusalError(message, status, Stage.SCHEDULER)


def _bootstrap_address(completion: Completion) -> _BootstrapAddress:
    """Check every prompt's bootstrap fields, and return the first's. A batch is emulated as one transfer."""
    hosts = _as_list(completion.body.get("bootstrap_host"))
    ports = _as_list(completion.body.get("bootstrap_port"))
    rooms = _as_list(completion.body.get("bootstrap_room"))
    has_one_for_each_prompt = len(hosts) == len(ports) == len(rooms) == len(completion.prompts)
    if not has_one_for_each_prompt or not all(type(room) is int and 0 <= room < ROOM_RANGE for room in rooms):
        raise _abort("each prompt needs a bootstrap_host, a bootstrap_port and a whole bootstrap_room")
    return _BootstrapAddress(hosts[0], ports[0], rooms[0])


def _as_list(value: Any) -> list[Any]:
    return value if isinstance(value, list) and value else [value]
