"""No task of a daemon fails unseen."""

import ast
import asyncio
import json
import sqlite3

import pytest
from websockets.asyncio.server import serve
from websockets.frames import CloseCode

from agents.link import uplink as uplink_module
from agents.link.spool import Spool
from agents.link.uplink import Uplink
from agents.tasks import beside, start_job
from tests.support import ROOT
from twin.errors import InputError
from twin.specs.messages import Hello, Stored
from twin.specs.sample import Sample
from twinpath_connector import tasks as connector_tasks

STARTERS = {"create_task", "ensure_future", "run_coroutine_threadsafe", "Thread", "Timer"}
CONNECTOR = "connector/twinpath_connector"
WATCHED_BY_HAND = {
    "agents/collectors/collector.py: __init__": "It is never started.",
    "agents/collectors/collector.py: start": "Any error becomes the collector's health.",
    "agents/kubernetes/fleet.py: start": "The loop logs any error, and tries again.",
    "agents/kubernetes/watch.py: start": "Any error becomes the watch's problem, and it tries again.",
    "agents/probe/server.py: track": "It awaits the task.",
    f"{CONNECTOR}/engine/metrics.py: observe": "The loop logs any error, and tries again.",
    f"{CONNECTOR}/engine/runtime.py: __init__": "The thread runs the event loop, which no error ends.",
    f"{CONNECTOR}/engine/runtime.py: _run": "Its callers wait for the result.",
    f"{CONNECTOR}/engine/worker.py: __init__": "Its end closes its socket, so each later command fails.",
    f"{CONNECTOR}/serving/server.py: _respond": "It awaits the task.",
    f"{CONNECTOR}/store/reader.py: read": "It awaits the tasks.",
    f"{CONNECTOR}/transfer.py: _pull": "It awaits the tasks.",
    "twin/io/workers.py: _start_worker": "The thread only waits for the parent to end.",
}


def starts_bare_task(function):
    """A TaskGroup's tasks do not count, since the group awaits them."""
    groups = {
        ast.unparse(node.optional_vars)
        for node in ast.walk(function)
        if isinstance(node, ast.withitem) and "TaskGroup" in ast.unparse(node.context_expr)
    }
    called = [
        ast.unparse(node.func).rpartition(".") for node in ast.walk(function) if isinstance(node, ast.Call)
    ]
    return any(name in STARTERS and owner not in groups for owner, _, name in called)


def test_no_daemon_starts_a_bare_task_or_thread():
    """Use `beside` or `start_job`. If neither fits, say above how a failure comes to light."""
    found = set()
    for folder in "agents", "twin/io", CONNECTOR:
        for path in (ROOT / folder).rglob("*.py"):
            source = path.read_text()
            if path.name != "tasks.py" and any(name in source for name in STARTERS):
                found |= {
                    f"{path.relative_to(ROOT)}: {node.name}"
                    for node in ast.walk(ast.parse(source))
                    if isinstance(node, ast.FunctionDef | ast.AsyncFunctionDef) and starts_bare_task(node)
                }
    assert found == set(WATCHED_BY_HAND)


async def fail(error):
    raise error


async def for_ever():
    await asyncio.Event().wait()


async def await_a_cancelled_future():
    future = asyncio.get_running_loop().create_future()
    future.cancel()
    await future


def run(work):
    return asyncio.run(asyncio.wait_for(work, 20))


@pytest.mark.parametrize(
    ("work", "error"),
    [(lambda: fail(InputError("refused")), InputError), (await_a_cancelled_future, RuntimeError)],
)
def test_a_failure_ends_the_block_and_every_other_task(work, error):
    async def daemon():
        before = asyncio.all_tasks()
        with pytest.raises(error):
            async with beside(for_ever(), work()):
                await for_ever()
        assert asyncio.all_tasks() == before

    run(daemon())


def test_a_work_that_misses_its_cancellation_is_cancelled_again(monkeypatch):
    monkeypatch.setattr("agents.tasks.CANCEL_AGAIN_S", 0.01)
    cancellations = []

    async def stubborn():
        for _ in range(3):
            try:
                await asyncio.sleep(5)
            except asyncio.CancelledError as error:
                cancellations.append(error)

    async def daemon():
        async with beside(stubborn()):
            await asyncio.sleep(0)

    run(daemon())
    assert len(cancellations) == 3


@pytest.mark.filterwarnings("error")
def test_a_block_that_fails_at_once_raises_its_own_error():
    async def daemon():
        async with beside(for_ever()):
            raise InputError("the port is taken")

    with pytest.raises(InputError, match="the port is taken"):
        run(daemon())


@pytest.mark.parametrize(
    "start",
    [
        start_job,
        connector_tasks.start_job,
        lambda work: asyncio.wrap_future(connector_tasks.submit_job(work, asyncio.get_running_loop())),
    ],
)
def test_a_job_s_failure_is_logged_while_its_task_is_still_held(caplog, start):
    async def daemon():
        job = start(fail(KeyError("rank")))
        await asyncio.wait([job])
        assert "fail has failed" in caplog.text
        assert "KeyError: 'rank'" in caplog.text
        job.exception()

    run(daemon())


async def with_control_plane(spool, answers, scenario):
    """Run `scenario(uplink, batches)` against a socket that acknowledges a batch if `answers` says so."""
    batches = asyncio.Queue()

    async def handle(socket):
        await socket.recv()
        async for text in socket:
            batches.put_nowait([sample["sequence"] for sample in json.loads(text)["samples"]])
            if next(answers, True):
                await socket.send(Stored().model_dump_json())

    async with serve(handle, "127.0.0.1", 0) as server:
        url = f"http://127.0.0.1:{server.sockets[0].getsockname()[1]}"
        uplink = Uplink(url, "token", Hello(cluster="c", source="s", kind="node", clock=0), spool)
        async with beside(uplink.stay_connected()):
            await scenario(uplink, batches)


def sample(sequence, **fields):
    return Sample(boot_id="boot", sequence=sequence, taken_at=0, interval_s=1, **fields)


@pytest.fixture
def direct(monkeypatch):
    monkeypatch.setenv("no_proxy", "127.0.0.1")


def test_a_failure_of_the_sender_ends_the_uplink(direct):
    spool = Spool(None)
    spool.close()
    with pytest.raises(sqlite3.ProgrammingError):
        run(with_control_plane(spool, iter([]), lambda *_: for_ever()))


def test_an_agent_that_stops_says_that_it_is_going_away(direct):
    async def stop_once_connected():
        sockets = asyncio.Queue()

        async def handle(socket):
            await socket.recv()
            sockets.put_nowait(socket)
            await socket.wait_closed()

        async with serve(handle, "127.0.0.1", 0) as server:
            url = f"http://127.0.0.1:{server.sockets[0].getsockname()[1]}"
            uplink = Uplink(url, "token", Hello(cluster="c", source="s", kind="node", clock=0), Spool(None))
            async with beside(uplink.stay_connected()):
                socket = await sockets.get()
            await socket.wait_closed()
            assert socket.close_code == CloseCode.GOING_AWAY

    run(stop_once_connected())


def test_neither_a_lost_answer_nor_a_huge_sample_stops_the_samples(direct, monkeypatch, caplog):
    monkeypatch.setattr(uplink_module, "ACKNOWLEDGEMENT_TIMEOUT_S", 0.05)
    monkeypatch.setattr(uplink_module, "MAX_MESSAGE_BYTES", 1000)

    async def scenario(uplink, batches):
        uplink.report(sample(1, departed_nodes=["node"] * 1000))
        while uplink.unsent:
            await asyncio.sleep(0.01)
        uplink.report(sample(2))
        assert [await batches.get(), await batches.get()] == [[2], [2]]

    run(with_control_plane(Spool(None), iter([False]), scenario))
    assert "is dropped" in caplog.text
    assert "the control plane is away" in caplog.text
