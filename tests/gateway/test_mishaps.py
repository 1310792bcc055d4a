"""Engines that fail, clients that leave, and too much work."""

import asyncio
import json
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing
from http.client import HTTPConnection
from signal import SIGTERM

import httpx
import pytest

from benchmarks.stack import eventually
from tests.gateway.mocks import CHAT, HELLO, Rig, answer, begin, drop, hang, status, then
from tests.support import command


def test_when_prefill_refuses_decode_is_cancelled_and_the_client_told(sglang):
    sglang.script = {"prefill": [status(400)], "decode": [hang]}
    reply = sglang.post(stream=True)
    assert (reply.status_code, reply.json()["error"]["message"]) == (400, "prefill says no")
    eventually(lambda: sglang.sent("decode")[0].cancelled)


def test_when_decode_drops_prefill_is_cancelled_and_a_new_pair_tried(sglang):
    sglang.script = {"prefill": [hang], "decode": [drop]}
    assert sglang.post().is_success
    first, second = sglang.sent("decode")
    assert first.to != second.to
    assert first.body["bootstrap_room"] != second.body["bootstrap_room"]
    eventually(lambda: sglang.sent("prefill")[0].cancelled)


@pytest.mark.parametrize("role", ["prefill", "decode"])
@pytest.mark.parametrize("mishap", [drop, status(500)], ids=["drop", "500"])
def test_a_request_that_has_sent_nothing_is_retried_elsewhere(either, role, mishap):
    either.script[role] = [mishap]
    assert either.post(stream=True).text.endswith("data: [DONE]\n\n")
    first, second = either.sent(role)
    assert first.to != second.to


def test_retries_are_bounded(vllm):
    vllm.script["prefill"] = [status(500)] * 9
    reply = vllm.post()
    assert (reply.status_code, len(vllm.calls)) == (502, 3)
    assert "prefill says no" in reply.text


def test_a_stream_that_breaks_ends_in_an_error_and_is_not_repeated(either):
    either.script["decode"] = [then(begin, drop)]
    text = either.post(stream=True).text
    assert ('"error"' in text, "[DONE]" in text, len(either.sent("decode"))) == (True, False, 1)


@pytest.mark.parametrize("stream", [False, True])
def test_a_client_that_hangs_up_cancels_every_leg(either, stream):
    either.script = {"prefill": [hang] * 2, "decode": [hang] * 2}
    with closing(HTTPConnection(either.url.removeprefix("http://"))) as client:
        client.request("POST", CHAT, json.dumps(HELLO | {"stream": stream, "n": 2}))
        eventually(lambda: len(either.calls) == {"vllm": 2, "sglang": 4}[either.engine])
    eventually(lambda: all(call.cancelled for call in either.calls))


def test_a_client_that_leaves_mid_stream_cancels_decode(either):
    either.script["decode"] = [then(begin, hang)]
    with either.client.stream("POST", CHAT, json=HELLO | {"stream": True}) as response:
        next(response.iter_lines())
    eventually(lambda: either.sent("decode")[0].cancelled)


def test_overload_gets_429_and_sigterm_drains(stack):
    released = asyncio.Event()

    async def hold(call):
        while not released.is_set():
            await asyncio.sleep(0.02)

    with closing(Rig(stack, "vllm", "--max-queue", 2)) as rig, ThreadPoolExecutor(24) as pool:
        rig.script["prefill"], waiting = [then(hold, answer)] * 24, []
        while rig.health()["queued"] < 2:  # until every prefill engine has more than it should take
            waiting.append(
                pool.submit(rig.post, "/v1/completions", prompt=f"{len(waiting)}{' the' * 1_100_000}")
            )
            eventually(lambda: rig.health()["in_flight"] == len(waiting))
        refused = rig.post()
        assert (refused.status_code, refused.headers["Retry-After"]) == (429, "1")
        rig.process.popen.send_signal(SIGTERM)
        eventually(lambda: isinstance(pool.submit(rig.health).exception(), httpx.TransportError))
        released.set()
        assert {each.result().status_code for each in waiting} == {200}
        assert rig.process.popen.wait(30) == 0
        assert "Traceback" not in rig.process.log.read_text()


def test_a_port_in_use_is_named_with_no_traceback(stack):
    with closing(Rig(stack, "vllm")) as rig:
        second = stack.start("second", *rig.process.command, TWINPATH_TOKEN="unused")
        assert second.popen.wait(60) != 0
        assert "cannot listen" in second.log.read_text()
        assert "Traceback" not in second.log.read_text()


def test_the_key_guards_the_api_and_engines_get_their_own(stack):
    with closing(Rig(stack, "vllm", TWINPATH_API_KEY="ours", TWINPATH_ENGINE_KEY="theirs")) as rig:
        assert (rig.post().status_code, rig.client.get("/v1/models").status_code) == (401, 401)
        rig.client.headers["Authorization"] = "Bearer ours"
        assert rig.post().is_success
        assert {call.request.headers["Authorization"] for call in rig.calls} == {"Bearer theirs"}


def test_it_will_not_leave_loopback_without_a_key():
    result = command("twinpath-agent", "gateway", "--host", "192.0.2.1", TWINPATH_API_KEY="")
    assert (result.returncode, "set TWINPATH_API_KEY" in result.stderr) == (2, True)
