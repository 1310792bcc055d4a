"""The gateway's memory is bounded, and no client can hold a part of it for ever."""

import asyncio
import gzip
import json
import socket
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing
from threading import Event

import httpx
import pytest
from aiohttp import web

from agents.gateway.bodies import Body
from benchmarks.stack import eventually
from tests.gateway.mocks import CHAT, HELLO, USAGE, Rig, answer, begin, hang, then

MIB = 2**20


@pytest.fixture(scope="module")
def shared_rig(stack):
    with closing(Rig(stack, "vllm", "--max-held-mib", 16, "--client-timeout-s", 1)) as rig:
        yield rig


@pytest.fixture
def rig(shared_rig):
    yield shared_rig
    shared_rig.settle()
    eventually(lambda: shared_rig.metric("held_bytes") == 0, 10)
    assert "Traceback" not in shared_rig.log()


def with_image(size_bytes):
    image = {"type": "image_url", "image_url": {"url": "A" * size_bytes}}
    return {"messages": [{"role": "user", "content": [image]}]}


def send_by_socket(rig, body, declared_bytes=None):
    """Return a socket on which the request has been sent, and which takes little of an answer unread."""
    client = socket.socket()
    client.setsockopt(socket.SOL_SOCKET, socket.SO_RCVBUF, 4096)
    client.connect(("127.0.0.1", httpx.URL(rig.url).port))
    head = f"POST {CHAT} HTTP/1.1\r\nHost: gateway\r\nContent-Length: {declared_bytes or len(body)}\r\n\r\n"
    client.sendall(head.encode() + body)
    return closing(client)


def test_bodies_past_the_budget_are_refused_and_small_ones_still_get_in(rig):
    may_answer = Event()

    async def hold(call):
        while not may_answer.is_set():
            await asyncio.sleep(0.01)

    rig.script["decode"] = [then(hold, answer)] * 2
    with ThreadPoolExecutor() as pool:
        try:
            held = [pool.submit(rig.post, **with_image(5 * MIB)) for _ in range(2)]
            eventually(lambda: len(rig.sent("decode")) == 2)
            assert 10 * MIB < rig.metric("held_bytes") < 11 * MIB
            refused = rig.post(**with_image(5 * MIB))
            assert (refused.status_code, refused.headers["Retry-After"]) == (429, "1")
            assert "budget of 16 MiB" in refused.text
            assert rig.post().is_success
        finally:
            may_answer.set()
    assert all(each.result().is_success for each in held)
    assert rig.post(**with_image(5 * MIB)).is_success


def test_a_body_that_could_never_fit_gets_413_however_it_is_sent(rig):
    body = json.dumps(with_image(13 * MIB)).encode()
    for sent in {"content": body}, {"content": iter([body])}:
        assert rig.client.post(CHAT, **sent).status_code == 413
    zipped = rig.client.post(CHAT, content=gzip.compress(body), headers={"Content-Encoding": "gzip"})
    assert zipped.status_code == 413
    assert rig.client.post(CHAT, content=b"no gzip", headers={"Content-Encoding": "gzip"}).status_code == 400
    assert rig.calls == []


@pytest.mark.parametrize(
    ("fields", "status", "cause"),
    [
        ({"unknown": [{}] * 600_000}, 413, "opening brackets"),
        ({"messages": ["a"] * 20_001}, 400, "over 20,000 items"),
        ({"tools": [{}] * 2001}, 400, "over 2,000 items"),
        ({"vllm_xargs": {"pad": "x" * 70_000, "kv_transfer_params": 1}}, 400, "vllm_xargs is longer"),
        (dict.fromkeys(map(str, range(1000))), 400, "over 1,000 fields"),
    ],
    ids=["objects", "messages", "tools", "a field that is read", "fields"],
)
def test_a_body_that_would_take_far_more_than_its_bytes_is_refused(rig, fields, status, cause):
    reply = rig.post(**fields)
    assert (reply.status_code, rig.calls) == (status, [])
    assert cause in reply.text


def test_a_prompt_is_let_go_once_its_answer_streams(rig):
    rig.script["decode"] = [then(begin, hang)]
    with rig.client.stream("POST", CHAT, json=with_image(5 * MIB) | {"stream": True}) as reply:
        lines = reply.iter_lines()
        next(lines)
        assert rig.metric("held_bytes") == 0
        assert rig.health()["in_flight"] == 1


def test_a_client_that_stops_reading_a_stream_is_cut_off_and_its_engine_freed(rig):
    async def stream_for_ever(call):
        response = await begin(call)
        while True:
            await response.write(b'data: {"choices": [{"text": "%s"}]}\n\n' % (b"x" * 10_000))

    rig.script["decode"] = [stream_for_ever]
    with send_by_socket(rig, json.dumps(HELLO | {"stream": True}).encode()):
        eventually(lambda: rig.sent("decode"))
        eventually(lambda: rig.health()["in_flight"] == 0, 30)
    assert "its client has read nothing in 1 s" in rig.log()


def test_a_client_that_does_not_read_a_long_answer_is_cut_off_and_one_that_does_gets_it_whole(rig):
    async def long_answer(call):
        return web.json_response({"choices": [{"text": "x" * 10 * MIB}], "usage": USAGE})

    rig.script["decode"] = [long_answer] * 2
    cut_off_before = rig.log().count("is cut off")
    with send_by_socket(rig, json.dumps(HELLO).encode()):
        eventually(lambda: rig.log().count("is cut off") > cut_off_before, 30)
    assert len(rig.post().json()["choices"][0]["text"]) == 10 * MIB


def test_a_client_that_stops_sending_holds_only_what_it_sent_and_not_for_long(rig):
    with send_by_socket(rig, b"{" * 100, declared_bytes=11 * MIB) as client:
        assert rig.post(**with_image(5 * MIB)).is_success
        assert client.recv(100).startswith(b"HTTP/1.1 408")


@pytest.mark.parametrize("fields", [{}, {"stream": False}])
def test_a_body_is_sent_on_with_every_field_as_it_came(fields):
    sent = {"long": "é" * 5000, 'a "name"': [1.5, None] * 2000} | ({"short": 2**70} if fields else {})
    body = Body.parse(json.dumps(sent).encode())
    assert json.loads(b"".join(body.encoded_with(fields))) == sent | fields
