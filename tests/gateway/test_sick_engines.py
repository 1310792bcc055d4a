"""Engines whose /health is fine, but which have hung, refuse the key, or are declared wrongly."""

import asyncio
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing
from itertools import count

import pytest
from aiohttp import web

from agents.emulator.fleet import fleet_of
from benchmarks.ports import free_ports
from benchmarks.stack import eventually
from tests.gateway.mocks import CHAT, Rig, answer, status
from tests.support import scenario_of

STALL_S = 1
LONGER_THAN_A_STALL_S = 5 * STALL_S


class SickRig(Rig):
    """Decode holds back the requests for `held_paths`, and reports each rank's tokens by `tokens_of`."""

    def __init__(self, stack):
        self.held_paths = set()
        self.tokens_of = lambda rank: 7
        self.refuses_key = False
        self.key_checks = 0
        fleet = fleet_of(scenario_of(), "c", "vllm", free_ports(2), decode_reads=False)
        super().__init__(stack, "vllm", "--stall-s", STALL_S, fleet=fleet)

    async def respond(self, call):
        if self.refuses_key:
            return await status(401)(call)
        while call.role == "decode" and call.path in self.held_paths:
            await asyncio.sleep(0.01)
        return await super().respond(call)

    def other_routes(self):
        async def metrics(request):
            ranks = range(self.fleet.instances[1].dp) if self.tokens_of else ()
            lines = [f'vllm:generation_tokens_total{{engine="{n}"}} {self.tokens_of(n)}' for n in ranks]
            return web.Response(text="\n".join(lines))

        async def models(request):
            self.key_checks += 1
            return web.json_response({}, status=401 if self.refuses_key else 200)

        return [web.get("/metrics", metrics), web.get("/v1/models", models)]


@pytest.fixture
def rig(stack):
    with closing(SickRig(stack)) as rig:
        yield rig
        rig.settle()


def test_one_hung_rank_takes_its_instance_out_until_it_serves_again(rig):
    rig.held_paths = {CHAT, "/v1/completions"}
    with ThreadPoolExecutor() as clients:
        reply = clients.submit(rig.post)
        try:
            [call] = eventually(lambda: rig.sent("decode")[:1])
            hung_rank = int(call.request.headers["X-data-parallel-rank"])
            ticks = count()
            rig.tokens_of = lambda rank: 7 if rank == hung_rank else next(ticks)
            eventually(lambda: rig.health()["queued"] == 1)
            assert "d0 has hung: it has made no progress in 1 s" in rig.log()
            eventually(lambda: call.cancelled)
            with pytest.raises(TimeoutError):
                reply.result(timeout=3)
            assert "back in service" not in rig.log()
        finally:
            rig.held_paths = set()
    assert reply.result().is_success


@pytest.mark.parametrize("engine_is", ["busy", "waiting for KV", "without metrics"])
def test_a_slow_engine_is_not_taken_for_a_hung_one(rig, engine_is):
    ticks = count()
    rig.held_paths = {CHAT} if engine_is == "waiting for KV" else {CHAT, "/v1/completions"}
    if engine_is == "busy":
        rig.tokens_of = lambda rank: next(ticks)
    elif engine_is == "without metrics":
        rig.tokens_of = None
    with ThreadPoolExecutor() as clients:
        reply = clients.submit(rig.post)
        try:
            with pytest.raises(TimeoutError):
                reply.result(timeout=LONGER_THAN_A_STALL_S)
        finally:
            rig.held_paths = set()
    assert reply.result().is_success
    assert "has hung" not in rig.log()
    canaries = [call for call in rig.sent("decode") if call.path != CHAT]
    assert bool(canaries) == (engine_is == "waiting for KV")


def test_an_engine_that_refuses_the_key_is_named_and_stays_out_until_it_takes_it(rig):
    rig.refuses_key = True
    with ThreadPoolExecutor() as clients:
        clients.submit(rig.post)
        try:
            eventually(lambda: rig.key_checks >= 3)
            assert "p0 refuses the gateway's key, so set TWINPATH_ENGINE_KEY" in rig.log()
            assert "back in service" not in rig.log()
        finally:
            rig.refuses_key = False
    assert rig.post().is_success


def test_an_engine_that_rejects_everything_is_blamed_and_not_the_client(rig):
    rig.script["prefill"] = [status(404)] * 6
    reply = rig.post()
    assert reply.status_code == 502
    assert "p0 refuses even a request for one token, so check its url and dp" in reply.text


def test_a_clients_mistake_stays_its_own_on_an_engine_that_has_served_nothing_yet(rig):
    rig.script["prefill"] = [status(400), answer]
    reply = rig.post()
    assert (reply.status_code, reply.json()["error"]["message"]) == (400, "prefill says no")
    assert rig.health()["out_of_service"] == 0
