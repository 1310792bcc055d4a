"""Whose fault an error is. One client's bad request must never cost another client an engine."""

import asyncio
import time
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing
from functools import partial

import pytest
from aiohttp import web

from agents.emulator.fleet import fleet_of, port_of
from benchmarks.ports import free_ports
from benchmarks.stack import eventually
from tests.gateway.mocks import CHAT, HELLO, USAGE, Rig, answer, begin, drop, error_event, hang, status
from tests.support import scenario_of


def takes_no_engine_out(rig, ask):
    """A probe soon puts an engine back, but the log would show that."""
    log_before = rig.log()
    reply = ask()
    assert rig.health()["out_of_service"] == 0
    assert rig.log() == log_before
    return reply


@pytest.mark.parametrize("refusing", [["prefill"], ["decode"], ["prefill", "decode"]], ids=" and ".join)
def test_a_mistake_that_sglang_reports_in_a_stream_is_the_clients(sglang, refusing):
    sglang.script |= {"prefill": [hang], "decode": [hang]}
    for role in refusing:
        sglang.script[role] = [error_event(400)]
    reply = takes_no_engine_out(sglang, partial(sglang.post, stream=True))
    assert reply.status_code == 400
    assert reply.json()["error"]["message"].endswith("says no")
    assert len(sglang.sent(refusing[0])) <= 1


def test_a_mistake_that_vllm_reports_in_a_stream_is_the_clients(vllm):
    assert all(vllm.post().is_success for _ in range(32))  # Now every rank is known to be declared rightly.
    vllm.calls.clear()
    vllm.script["decode"] = [error_event(400)]
    reply = takes_no_engine_out(vllm, partial(vllm.post, stream=True))
    assert reply.status_code == 400
    assert [call.role for call in vllm.calls if call.path == CHAT] == ["prefill", "decode"]


@pytest.mark.parametrize("code", [400, 404, 409, 413, 415, 422, 501])
def test_any_status_that_blames_the_request_reaches_the_client_untried(either, code):
    either.script["decode"] = [status(code)]
    assert takes_no_engine_out(either, either.post).status_code == code
    assert len([call for call in either.sent("decode") if call.path == CHAT]) == 1


@pytest.mark.parametrize("role", ["prefill", "decode"])
@pytest.mark.parametrize("code", [429, 503])
def test_a_full_engine_is_passed_over_and_if_all_are_full_the_client_is_told_to_wait(either, role, code):
    either.script[role] = [status(code)]
    assert takes_no_engine_out(either, either.post).is_success
    first, second = either.sent(role)
    assert first.to != second.to

    either.calls.clear()
    either.script[role] = [status(code)] * 2
    reply = takes_no_engine_out(either, either.post)
    assert (reply.status_code, reply.headers["Retry-After"]) == (code, "1")
    assert len({call.to for call in either.sent(role)}) == len(either.sent(role)) == 2


def test_a_full_queue_that_sglang_reports_in_a_stream_is_no_failure(sglang):
    sglang.script["decode"] = [error_event(503)] * 2
    reply = takes_no_engine_out(sglang, partial(sglang.post, stream=True))
    assert (reply.status_code, reply.headers["Retry-After"]) == (503, "1")


def test_an_engines_own_retry_after_is_kept(vllm):
    async def full(call):
        return web.json_response({}, status=503, headers={"Retry-After": "7"})

    vllm.script["prefill"] = [full, full]
    assert vllm.post().headers["Retry-After"] == "7"


class PoisonedRig(Rig):
    """Every decode engine fails a request that has `poison`, and those in `broken` fail every request."""

    mishap = None
    broken = ()

    async def respond(self, call):
        if (call.role == "decode" and call.body.get("poison")) or call.to in self.broken:
            return await self.mishap(call)
        return await answer(call)


@pytest.fixture(scope="module")
def poisoned(stack):
    with closing(PoisonedRig(stack, "vllm")) as rig:
        yield rig


@pytest.mark.parametrize("mishap", [status(500), drop, error_event(500)], ids=["500", "drop", "event"])
def test_a_request_that_fails_on_every_engine_takes_none_out(poisoned, mishap):
    poisoned.mishap = mishap
    for _ in range(4):
        assert poisoned.post(poison=True, stream=True).status_code == 502
        assert poisoned.health()["out_of_service"] == 0
    assert "back in service" not in poisoned.log()
    assert poisoned.post().is_success


def test_an_engine_is_taken_out_for_a_request_that_another_then_serves(poisoned):
    poisoned.mishap = status(500)
    poisoned.broken = ("p0",)
    assert all(poisoned.post().is_success for _ in range(2))
    poisoned.broken = ()
    eventually(lambda: "p0 is back in service" in poisoned.log(), 20)
    assert "p1 " not in poisoned.log()


def test_engines_that_fail_everything_are_found_by_a_canary(poisoned):
    poisoned.mishap = status(500)
    poisoned.broken = ("p0", "p1")
    assert [poisoned.post().status_code for _ in range(3)] == [502] * 3
    eventually(lambda: "p1 is back in service" in poisoned.log(), 20)
    poisoned.broken = ()


def test_an_error_after_the_first_token_keeps_its_status_and_what_came_before_it(either):
    async def fail_midway(call):
        response = await begin(call)
        await response.write(b'data: {"choices": [{"text": "more"}]}\n\ndata: {"error": {"code": 400}}\n\n')
        return response

    either.script["decode"] = [fail_midway]
    *_, more, error = takes_no_engine_out(either, partial(either.post, stream=True)).text.split("\n\n")[:-1]
    assert '"more"' in more
    assert '"code":400' in error


@pytest.mark.parametrize("prefill_says", [{"cached_tokens": 0}, {"cached_tokens": 4}, None])
def test_the_cached_count_is_prefills_and_unknown_if_prefill_gives_none(vllm, prefill_says):
    def with_details(details):
        async def reply(call):
            usage = USAGE | {"prompt_tokens_details": details}
            return web.json_response({"choices": [], "usage": usage, "kv_transfer_params": {"blocks": 1}})

        return reply

    vllm.script |= {"prefill": [with_details(prefill_says)], "decode": [with_details({"cached_tokens": 9})]}
    assert vllm.post().json()["usage"]["prompt_tokens_details"] == prefill_says


def test_a_request_id_that_is_in_flight_is_not_given_to_an_engine_twice(either):
    both_have_come = asyncio.Event()

    async def wait_for_the_other(call):
        if len(either.sent("decode")) == 2:
            both_have_come.set()
        await both_have_come.wait()
        return await answer(call)

    either.script["decode"] = [wait_for_the_other] * 2
    ask = partial(either.client.post, CHAT, json=HELLO, headers={"X-Request-Id": "same"})
    with ThreadPoolExecutor() as pool:
        replies = [pool.submit(ask) for _ in range(2)]
    assert [reply.result().headers["X-Request-Id"] for reply in replies] == ["same", "same"]
    ids = [call.body.get("rid") or call.request.headers["X-Request-Id"] for call in either.sent("decode")]
    assert ids[0] != ids[1]
    assert all("same" in each for each in ids)
    assert either.client.post(CHAT, json=HELLO, headers={"X-Request-Id": "x" * 201}).status_code == 400


def test_an_idle_sglang_engine_is_probed_without_generating(sglang):
    sglang.pages_asked.clear()
    eventually(lambda: len(sglang.pages_asked) >= 8)
    assert set(sglang.pages_asked) == {"/v1/models"}


class HungSglang(Rig):
    is_hung = True

    async def respond(self, call):
        while self.is_hung and call.to == "d0":
            await asyncio.sleep(0.01)
        return await answer(call)

    def other_routes(self):
        async def generate(request):
            is_ours = request.url.port == port_of(self.fleet.instances[2])
            return web.Response(status=503 if self.is_hung and is_ours else 200)

        return [web.get("/health_generate", generate)]


def test_a_hung_sglang_engine_is_still_found(stack):
    with closing(HungSglang(stack, "sglang", "--stall-s", 1)) as rig:
        assert rig.post().is_success
        assert [call.to for call in rig.sent("decode")] == ["d0", "d1"]
        assert "d0 has hung" in rig.log()
        time.sleep(2)
        assert rig.health()["out_of_service"] == 1
        rig.is_hung = False
        rig.settle()


class MooncakeRig(Rig):
    """Prefill returns no handover, and its own port stands for its bootstrap server's."""

    engine_id = "first"

    def __init__(self, stack):
        fleet = fleet_of(scenario_of(), "c", "vllm", free_ports(2), decode_reads=False)
        prefill, decode = fleet.instances
        prefill = prefill.model_copy(update={"bootstrap_port": port_of(prefill)})
        super().__init__(stack, "vllm", fleet=fleet.model_copy(update={"instances": (prefill, decode)}))

    async def respond(self, call):
        finish_reason = "stop" if call.body.get("stop") else "length"
        return web.json_response({"choices": [{"finish_reason": finish_reason}], "kv_transfer_params": None})

    def other_routes(self):
        async def query(request):
            ranks = range(8) if self.engine_id else ()
            return web.json_response({rank: {"engine_id": f"{self.engine_id}_dp{rank}"} for rank in ranks})

        return [web.get("/query", query)]


def test_mooncake_is_given_one_transfer_id_and_prefills_current_engine_id(stack):
    with closing(MooncakeRig(stack)) as rig:
        for rig.engine_id in "first", "restarted":
            assert rig.post().is_success
            prefill, decode = rig.calls[-2:]
            assert decode.body["kv_transfer_params"] == {
                "do_remote_decode": False,
                "do_remote_prefill": True,
                "transfer_id": prefill.body["kv_transfer_params"]["transfer_id"],
                "remote_bootstrap_addr": rig.fleet.instances[0].url,
                "remote_engine_id": f"{rig.engine_id}_dp{prefill.request.headers['X-data-parallel-rank']}",
            }
        assert len({call.body["kv_transfer_params"]["transfer_id"] for call in rig.calls}) == 2

        assert rig.post(stop="at once").is_success  # Mooncake then keeps no KV, for which decode would wait.
        assert "kv_transfer_params" not in rig.calls[-1].body
        rig.engine_id = None
        assert "check bootstrap_port" in rig.post().text


def test_instances_that_have_died_unnoticed_use_up_no_retry(stack):
    """Only the last pair listens, and the probes need three rounds to find that out."""
    scenario = scenario_of(cluster__prefill__nodes=4, cluster__decode__nodes=4)
    fleet = fleet_of(scenario, "c", "vllm", free_ports(8), decode_reads=False)
    with closing(Rig(stack, "vllm", fleet=fleet)) as rig:
        rig.stop_listening("p0", "p1", "p2", "d0", "d1", "d2")
        assert [rig.post("/tokenize").status_code for _ in range(12)] == [200] * 12
        reply = rig.post()
        assert (reply.status_code, reply.json().get("id")) == (200, "d3")
