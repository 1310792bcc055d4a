"""What the gateway says to connectors, at moments that real engines cannot be held at."""

import asyncio
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from threading import Event

import httpx
import pytest
from aiohttp import web

from agents.emulator.fleet import fleet_of, port_of
from benchmarks.pools import plan_for
from benchmarks.ports import free_port, free_ports
from benchmarks.stack import eventually
from tests.gateway.mocks import CHAT, HELLO, USAGE, Rig, hang, status
from tests.support import scenario_of
from twin.specs.policy import Switches

IDENTITY = {"the weights": "first", "the KV type": "bf16"}
HANDOFF = {"blocks": 3}
OPENING = [{"role": "user", "content": "word " * 4000}]
NEXT_TURN = [*OPENING, {"role": "user", "content": "And then?"}]


class ConnectedRig(Rig):
    """One prefill and one decode engine, each of which serves its connector's routes on its own port."""

    def __init__(self, stack, switches, decode_says, prefill_says):
        fleet = fleet_of(scenario_of(), "c", "vllm", free_ports(2), decode_reads=False)
        instances = tuple(each.model_copy(update={"connector": "dualpath"}) for each in fleet.instances)
        fleet = fleet.model_copy(update={"instances": instances})
        self.says = {"prefill": prefill_says, "decode": decode_says}
        """What each connector's replies hold besides the usual. With False, the engine has no connector."""
        self.reads_have_ended = Event()
        self.retained_blocks = 5
        self.forgotten = []
        self.is_faltering = False
        plan = plan_for(fleet).model_copy(update={"switches": Switches(**switches)})
        super().__init__(stack, "vllm", fleet=fleet, plan=plan)

    def turns(self, role):
        return [call for call in self.sent(role) if call.path == CHAT]

    def routes(self, role):
        return [call.body["kv_transfer_params"]["dualpath"] for call in self.turns(role)]

    def logs(self, text):
        eventually(lambda: text in self.process.log.read_text())

    async def respond(self, call):
        if call.path == CHAT and self.script[call.role]:
            return await self.script[call.role].pop(0)(call)
        return await self.answer(call)

    async def answer(self, call, **more):
        usage = USAGE | {"prompt_tokens": 5000}
        reply = {"id": call.to, "choices": [{"index": 0, "text": call.role}], "usage": usage}
        if self.says[call.role] is not False:
            usual = {"address": call.request.host, "identity": IDENTITY, "handoff": HANDOFF}
            reply["kv_transfer_params"] = {"dualpath": usual | (self.says[call.role] or {}) | more}
        return web.json_response(reply)

    def other_routes(self):
        async def wait_for_read(request):
            if self.is_faltering:
                raise web.HTTPServiceUnavailable
            while not self.reads_have_ended.is_set():
                await asyncio.sleep(0.01)
            return web.json_response({})

        async def reserve(request):
            return web.json_response({"blocks": self.retained_blocks})

        async def forget(request):
            self.forgotten.append(request.match_info["turn"])
            return web.json_response({})

        return [
            web.get("/turns/{turn}/read", wait_for_read),
            web.post("/turns/{turn}/reserve", reserve),
            web.delete("/turns/{turn}", forget),
        ]


@pytest.fixture
def connected(stack):
    rigs = []

    def start(decode_says=None, prefill_says=None, **switches):
        rigs.append(ConnectedRig(stack, switches, decode_says, prefill_says))
        return rigs[-1]

    yield start
    for rig in rigs:
        rig.settle()
        rig.close()


def test_the_end_of_a_read_admits_the_next_request_while_prefill_goes_on(connected):
    rig = connected(read_ahead_s=1e-6)
    prefill_may_end = Event()

    async def compute(call):
        while not prefill_may_end.is_set():
            await asyncio.sleep(0.01)
        return await rig.answer(call)

    rig.post(messages=OPENING)
    rig.script["prefill"] = [compute, compute]
    with ThreadPoolExecutor() as clients:
        replies = [clients.submit(rig.post, messages=NEXT_TURN) for _ in range(2)]
        try:
            eventually(lambda: rig.health()["queued"] == 1)
            rig.reads_have_ended.set()
            eventually(lambda: len(rig.turns("prefill")) == 3)
            assert len(rig.turns("decode")) == 1
        finally:
            prefill_may_end.set()
    assert all(reply.result().is_success for reply in replies)


def test_nothing_waits_for_the_end_of_a_read_that_the_gateway_cannot_hear(connected):
    rig = connected(prefill_says={"address": f"127.0.0.1:{free_port()}"}, read_ahead_s=1e-6)
    rig.logs("the gateway cannot reach p0's connector")
    rig.post(messages=OPENING)
    rig.script["prefill"] = [hang, hang]
    with ThreadPoolExecutor() as clients:
        for _ in range(2):
            clients.submit(rig.client.post, CHAT, json=HELLO | {"messages": NEXT_TURN}, timeout=3)
        eventually(lambda: len(rig.turns("prefill")) == 3)
        assert not any(call.cancelled for call in rig.turns("prefill"))


@pytest.mark.parametrize(
    ("decode_says", "problem"),
    [
        (False, "d0 is declared with the DualPath connector, but does not run it"),
        ({"identity": IDENTITY | {"the weights": "second"}}, "differ in the weights, so decode recomputes"),
        ({"kv_role": "kv_producer"}, "d0 is declared as decode, but its kv_role is kv_producer"),
    ],
)
def test_a_decode_engine_that_is_set_up_wrongly_is_named_and_prefill_lets_go(connected, decode_says, problem):
    rig = connected(decode_says)
    assert rig.post().is_success
    rig.logs(problem)
    eventually(lambda: rig.forgotten == [rig.routes("prefill")[0]["turn_id"]])


def test_an_engine_that_rejects_its_introduction_is_not_said_to_lack_the_connector(connected, monkeypatch):
    async def reject(rig, call):
        return await status(400)(call)

    monkeypatch.setattr(ConnectedRig, "answer", reject)
    rig = connected()
    rig.logs("refuses even a request for one token, so check its url and dp")
    assert "does not run it" not in rig.process.log.read_text()


@pytest.mark.parametrize(
    ("field", "report"),
    [("path_failure", "a read path of p0 has failed"), ("mismatch", "p0 and a peer are set up differently")],
)
def test_a_failure_is_reported_in_the_connectors_own_words(connected, field, report):
    rig = connected()
    rig.script["prefill"] = [lambda call: rig.answer(call, **{field: "It has another key."})]
    assert rig.post().is_success
    rig.logs(f"{report}: It has another key")


def test_a_prefill_that_lost_its_peer_is_repeated_without_it(connected):
    rig = connected()
    forgotten_before_decode_ended = []

    async def decode(call):
        await asyncio.sleep(0.2)  # an early release would arrive meanwhile
        forgotten_before_decode_ended.extend(rig.forgotten)
        return await rig.answer(call)

    rig.script["prefill"] = [lambda call: rig.answer(call, must_repeat=True, handoff=None)]
    rig.script["decode"] = [decode]
    assert rig.post().is_success
    first, second = rig.routes("prefill")
    assert first["decode_address"] == f"127.0.0.1:{port_of(rig.fleet.instances[1])}"
    assert second == {"turn_id": first["turn_id"]}
    assert rig.routes("decode")[0]["handoff"] == HANDOFF
    assert not forgotten_before_decode_ended


@pytest.mark.parametrize(
    "decode", [[hang], [status(400)], []], ids=["the client hangs up", "decode refuses", "decode recomputes"]
)
def test_a_handoff_that_decode_has_not_fetched_is_released_at_once(connected, decode):
    rig = connected()
    rig.script["decode"] = decode
    with suppress(httpx.ReadTimeout):
        rig.client.post(CHAT, json=HELLO, timeout=2)
    eventually(lambda: rig.forgotten == [rig.routes("prefill")[0]["turn_id"]])


def test_a_handoff_is_released_although_the_last_call_to_its_connector_failed(connected):
    rig = connected()

    async def compute(call):
        await asyncio.sleep(0.05)  # meanwhile the gateway asks for the end of the read, in vain
        return await rig.answer(call)

    rig.post(messages=OPENING)
    rig.is_faltering = True
    rig.script["prefill"] = [compute] * 3
    for _ in range(3):
        assert rig.post(messages=NEXT_TURN).is_success
    eventually(lambda: set(rig.forgotten) == {route["turn_id"] for route in rig.routes("prefill")}, 10)


@pytest.mark.parametrize("retained_blocks", [5, 0])
def test_a_turn_resumes_the_last_only_if_decode_still_retains_it(connected, retained_blocks):
    rig = connected(keep_in="dram", keep_s=60)
    rig.retained_blocks = retained_blocks
    rig.post(messages=OPENING)
    rig.post(messages=NEXT_TURN)
    first, second = rig.routes("prefill")
    assert second["resumes"] == (first["turn_id"] if retained_blocks else None)
    assert [route["keep_s"] for route in rig.routes("decode")] == [60, 60]
