"""Emulates SGLang in disaggregated mode, where prefill and decode meet in the request's bootstrap room."""

import asyncio
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass, field
from functools import cached_property
from typing import Any, NamedTuple

from aiohttp import web

from agents.emulator.engine import EmulatedEngine, always_answer
from agents.emulator.fleet import find_by_side_port
from agents.emulator.metrics import MetricNames
from agents.emulator.request import Completion, Json, refusal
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
    finishes_with_last_token = False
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
        storage_source="storage",
        tpot="inter_token_latency_seconds",
        prompt_lengths="prompt_tokens_histogram",
        output_lengths="generation_tokens_histogram",
    )

    @cached_property
    def _rooms(self) -> dict[int, _BootstrapRoom]:
        return {}

    def own_routes(self) -> list[web.RouteDef]:
        model_info = {"model_path": self.model, "served_model_name": self.model, "is_generation": True}
        server_info = model_info | {
            "dp_size": self.instance.dp,
            "tp_size": self.instance.tp,
            "disaggregation_mode": self.instance.role,
        }
        return [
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

    def check(self, body: Json) -> None:
        """Accept the body. SGLang takes any model's name, and `stream_options` without `stream`."""

    async def obtain_kv(self, completion: Completion) -> None:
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
            raise refusal("the other engine never joined the room", web.HTTPInternalServerError) from None

    async def _send_kv(self, completion: Completion, room_number: int) -> None:
        if room_number % self.instance.dp != completion.rank:
            raise refusal("routed_dp_rank conflicts with bootstrap_room")
        with self._enter_room(room_number, "prefill") as room:
            await room.decode_joined.wait()
            await self.prefill(completion, self.load_from_store(completion))
            completion.output_tokens = 1
            room.prefill_rank = completion.rank
            room.cached_tokens = completion.cached_tokens
            room.kv_sent.set()

    async def _receive_kv(self, completion: Completion, address: _BootstrapAddress) -> None:
        peer = find_by_side_port(self.fleet, address.host, address.port)
        sent = await self.call_peer(peer.instance, "room", {"room": address.room}) if peer else None
        if not sent or completion.body.get("disagg_prefill_dp_rank") not in (None, sent["rank"]):
            raise refusal("the KV transfer failed", web.HTTPInternalServerError)
        completion.cached_tokens = sent["cached_tokens"]

    async def _serve_room(self, request: web.Request) -> web.Response:
        """Let decode join a room on this prefill instance, and answer when the KV has been sent."""
        body = await request.json()
        with self._enter_room(body["room"], "decode") as room:
            room.decode_joined.set()
            await room.kv_sent.wait()
            return web.json_response({"rank": room.prefill_rank, "cached_tokens": room.cached_tokens})

    @contextmanager
    def _enter_room(self, number: int, role: Role) -> Iterator[_BootstrapRoom]:
        room = self._rooms.setdefault(number, _BootstrapRoom())
        if role in room.present:
            raise refusal("two requests share a bootstrap_room", web.HTTPInternalServerError)
        room.present.add(role)
        try:
            yield room
        finally:
            room.present.remove(role)
            if not room.present:
                del self._rooms[number]


def _bootstrap_address(completion: Completion) -> _BootstrapAddress:
    """Check every prompt's bootstrap fields, and return the first's. A batch is emulated as one transfer."""
    hosts = _as_list(completion.body.get("bootstrap_host"))
    ports = _as_list(completion.body.get("bootstrap_port"))
    rooms = _as_list(completion.body.get("bootstrap_room"))
    has_one_for_each_prompt = len(hosts) == len(ports) == len(rooms) == len(completion.prompts)
    if not has_one_for_each_prompt or not all(type(room) is int and 0 <= room < ROOM_RANGE for room in rooms):
        raise refusal("each prompt needs a bootstrap_host, a bootstrap_port and a whole bootstrap_room")
    return _BootstrapAddress(hosts[0], ports[0], rooms[0])


def _as_list(value: Any) -> list[Any]:
    return value if isinstance(value, list) and value else [value]
