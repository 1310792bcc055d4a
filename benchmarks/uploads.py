"""A trace of 200 MB is uploaded and played, while an agent, a browser and an API client keep being served."""

import json
import random
import time
from collections import defaultdict
from collections.abc import Callable, Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager, suppress
from itertools import count
from pathlib import Path
from threading import Event

import psutil
from websockets.sync.client import connect

from benchmarks.common import TargetResult, finish
from benchmarks.stack import Stack, eventually

TRACE_BYTES = 200_000_000
MAX_WEB_GROWTH_MB = 50
MAX_API_S = 1
MAX_STORED_S = 1
MAX_PUSH_GAP_S = 3
PROBE_EVERY_S = 0.25
LONGEST_WAIT_S = 1200
CLUSTER = "watched"

BLOCK_TOKENS = 64
TURNS_IN_CONVERSATION = 20
REQUEST_GAP_MS = 250


def write_trace(path: Path) -> None:
    """Write conversations in Mooncake's format, whose prompts grow from 32K tokens."""
    rng = random.Random(0)
    block_ids = count()
    timestamps_ms = count(step=REQUEST_GAP_MS)
    with path.open("w") as file:
        while file.tell() < TRACE_BYTES:
            blocks = [next(block_ids) for _ in range(32_768 // BLOCK_TOKENS)]
            for _ in range(TURNS_IN_CONVERSATION):
                blocks += [next(block_ids) for _ in range(rng.randint(4, 40))]
                lengths = {"input_length": len(blocks) * BLOCK_TOKENS, "output_length": rng.randint(50, 400)}
                print(
                    json.dumps({"timestamp": next(timestamps_ms), **lengths, "hash_ids": blocks}), file=file
                )


class Watchers:
    """The watchers use a control plane as its other clients do, and keep the worst that each has seen."""

    def __init__(self, stack: Stack) -> None:
        self._stack = stack
        self._stopping = Event()
        self.worst = defaultdict[str, float](float)

    @contextmanager
    def running(self) -> Iterator[None]:
        watchers: list[Callable[[], None]] = [self._report, self._listen, self._poll, self._weigh]
        with ThreadPoolExecutor(len(watchers)) as executor:
            futures = [executor.submit(watcher) for watcher in watchers]
            try:
                yield
            finally:
                self._stopping.set()
            for future in futures:
                future.result()

    def _note(self, name: str, value: float) -> None:
        self.worst[name] = max(self.worst[name], value)

    def _report(self) -> None:
        headers = {"Authorization": f"Bearer {self._stack.token('agent')}"}
        hello = {"type": "hello", "version": 1, "cluster": CLUSTER, "source": "host", "kind": "node"}
        with connect(self._stack.socket_url("agent"), additional_headers=headers, proxy=None) as socket:
            socket.send(json.dumps(hello | {"boot_id": "boot", "clock": time.time()}))
            for sequence in count(1):
                sent_at = time.time()
                sample = {"boot_id": "boot", "sequence": sequence, "taken_at": sent_at, "interval_s": 1}
                socket.send(json.dumps({"type": "samples", "samples": [sample | {"nodes": [{"name": "n"}]}]}))
                assert json.loads(socket.recv())["type"] == "stored"
                self._note("stored_s", time.time() - sent_at)
                if self._stopping.wait(1):
                    return

    def _listen(self) -> None:
        url = self._stack.socket_url(f"clusters/{CLUSTER}")
        with connect(url, additional_headers=self._stack.browser_headers(), proxy=None) as socket:
            while not self._stopping.is_set():
                waiting_since = time.time()
                socket.recv(LONGEST_WAIT_S)
                self._note("push_gap_s", time.time() - waiting_since)

    def _poll(self) -> None:
        api = self._stack.client(self._stack.token("viewer"))
        while not self._stopping.wait(PROBE_EVERY_S):
            response = api.get(f"clusters/{CLUSTER}/status").raise_for_status()
            self._note("api_s", response.elapsed.total_seconds())

    def _weigh(self) -> None:
        while not self._stopping.wait(PROBE_EVERY_S):
            for process in self._stack.processes.values():
                with suppress(psutil.NoSuchProcess):
                    for member in process.family():
                        command = " ".join(member.cmdline())
                        for word in "uvicorn", "side_process", "celery":
                            if word in command:
                                self._note(word, member.memory_info().rss / 1e6)


def measure(database: str, stack: Stack) -> list[TargetResult]:
    trace = stack.folder / "trace.jsonl"
    write_trace(trace)
    api = stack.client(stack.token("operator"))
    api.post("clusters", json={"name": CLUSTER}).raise_for_status()
    watchers = Watchers(stack)
    worst = watchers.worst
    with watchers.running():
        eventually(lambda: worst["api_s"] and worst["stored_s"] and worst["push_gap_s"])
        time.sleep(5)
        idle_web_mb = worst["uvicorn"]
        worst.clear()

        started_at = time.time()
        with trace.open("rb") as file:
            uploaded = api.post("traces", content=file, timeout=LONGEST_WAIT_S).raise_for_status().json()
        uploaded_at = time.time()
        request = {"scenario": "paper-27b", "trace": uploaded["id"]}
        route = f"simulations/{api.post('simulations', json=request).raise_for_status().json()['id']}"
        eventually(lambda: api.get(route).json()["state"] not in ("queued", "running"), LONGEST_WAIT_S)
        ended_at = time.time()
    assert api.get(route).json()["state"] == "done"

    print(
        f"{database}: {uploaded['requests']:,} requests were uploaded in {uploaded_at - started_at:.0f} s, "
        f"and checked in {worst['side_process']:.0f} MB. The what-if took {ended_at - uploaded_at:.0f} s, "
        f"and its worker {worst['celery']:.0f} MB."
    )
    figures = [
        ("growth of the web process", worst["uvicorn"] - idle_web_mb, MAX_WEB_GROWTH_MB, "MB"),
        ("slowest API request", worst["api_s"], MAX_API_S, "s"),
        ("longest wait for a sample to be stored", worst["stored_s"], MAX_STORED_S, "s"),
        ("longest gap between pushes to a browser", worst["push_gap_s"], MAX_PUSH_GAP_S, "s"),
    ]
    return [
        TargetResult(f"{database}: {name}", f"{value:.2f} {unit}", f"{most} {unit}", value <= most)
        for name, value, most, unit in figures
    ]


def main() -> None:
    with Stack() as stack:
        stack.start_twinpath_up()
        targets = measure("SQLite", stack)
    with Stack() as stack:
        stack.start_production()
        targets += measure("PostgreSQL", stack)
    finish(targets)


if __name__ == "__main__":
    main()
