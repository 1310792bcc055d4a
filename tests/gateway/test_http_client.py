"""The gateway's HTTP client, against servers that send exactly these bytes."""

import asyncio

import pytest
import uvloop

from agents.gateway.http_client import MAX_UNREAD_BYTES, BrokenResponseError, HttpClient

OK = b"HTTP/1.1 200 OK\r\n"
HELLO = OK + b"Content-Length: 5\r\n\r\nhello"
LONG = b"x" * 8 * MAX_UNREAD_BYTES


def talk(answers, requests, path="", userinfo=""):
    """Return the bodies that the client reads, and the requests of each connection. None closes one."""
    answers = list(answers)
    connections = []

    async def serve(reader, writer):
        connections.append(heads := [])
        while answers and answers[0] is not None:
            heads.append(await reader.readuntil(b"\r\n\r\n"))
            writer.write(answers.pop(0))
        del answers[:1]
        writer.close()

    async def scenario():
        async with await asyncio.start_server(serve, "127.0.0.1", 0) as server:
            url = f"http://{userinfo}127.0.0.1:{server.sockets[0].getsockname()[1]}{path}"
            client = HttpClient({})
            bodies = []
            for _ in range(requests):
                response = await client.send("GET", url, "/v1/models", {})
                await asyncio.sleep(0.02)  # By now a long answer has paused the connection.
                bodies.append(bytes(await response.read(2**30)))
            return bodies

    return uvloop.run(scenario()), connections


def test_one_connection_carries_answers_of_each_framing():
    chunked = OK + b"Transfer-Encoding: chunked\r\n\r\n2\r\nhe\r\n3\r\nllo\r\n0\r\n\r\n"
    long = OK + b"content-length: %d\r\n\r\n%s" % (len(LONG), LONG)
    until_closed = b"HTTP/1.0 200 OK\r\n\r\nhello"
    bodies, connections = talk([HELLO, chunked, long, HELLO, until_closed], requests=5)
    assert bodies == [b"hello", b"hello", LONG, b"hello", b"hello"]
    assert len(connections) == 1


def test_a_connection_that_the_server_has_closed_is_not_used_again():
    closing = OK + b"Connection: close\r\nContent-Length: 5\r\n\r\nhello"
    bodies, connections = talk([HELLO, None, closing, None, HELLO], requests=3)
    assert bodies == [b"hello"] * 3
    assert len(connections) == 3


@pytest.mark.parametrize(
    "answer",
    [b"", b"SSH-2.0\r\n", HELLO[:-1], OK + b"Transfer-Encoding: chunked\r\n\r\n2\r\nhe\r\n"],
    ids=["nothing", "not HTTP", "short", "no last chunk"],
)
def test_an_answer_that_is_cut_short_is_never_taken_for_a_whole_one(answer):
    with pytest.raises(BrokenResponseError):
        talk([answer], requests=1)


def test_a_urls_path_and_credentials_are_kept():
    _, [[head]] = talk([HELLO], requests=1, path="/engines/a/v1/", userinfo="me:p%40ss@")
    assert head.startswith(b"GET /engines/a/v1/models HTTP/1.1\r\nHost: 127.0.0.1:")
    assert b"Authorization: Basic bWU6cEBzcw==\r\n" in head
