"""One run of the ingest benchmark. The fleet, a browser and an API client share the machine."""

import asyncio
import json
import time
from bisect import bisect_left
from collections import defaultdict
from contextlib import suppress
from dataclasses import replace
from itertools import cycle, islice
from signal import SIGCONT, SIGSTOP
from typing import NamedTuple

import httpx
import numpy as np
import psutil
from websockets.asyncio.client import connect

from benchmarks.common import TargetResult
from benchmarks.fleet import SyntheticFleet
from benchmarks.stack import Stack

MAX_DELAY_S = 3
MAX_API_MS = 250
MAX_MEMORY_GROWTH = 0.05
MAX_WEEK_S = 1

CLUSTER = "fleet"
POLLED_ROUTES = ["status", "telemetry", "policy", "status"]
POLL_EVERY_S = 0.25
STATUS_READ_EVERY = 20
"""Only one reply in this many is parsed, because the client shares its cores with the control plane."""
START_DELAY_S = 5
CONNECTIONS_PER_S = 50
SETTLE_S = 10
LAST_PUSH_WITHIN_S = 20
WARM_UP_S = 5
"""CPU time is counted from this long after the first sample."""
CATCH_UP_S = 300
"""After an overload, history has this long to become whole."""
WEEK_S = 7 * 86400
ROLLUP_WIDTH_S = 900


class BrowserPush(NamedTuple):
    covers_until: float
    """The push has every node's samples up to this second."""
    received_at: float


class IngestResults(NamedTuple):
    samples_kept: TargetResult
    browser_delay: TargetResult
    api_latency: TargetResult
    memory_growth: TargetResult


class IngestTrial:
    """One fleet reports to one control plane, while a page is open and a script polls the API."""

    def __init__(self, stack: Stack, database: str, nodes: int, duration_s: int) -> None:
        self._stack = stack
        self._label = f"{database}, {nodes} nodes:"
        self._nodes = nodes
        self._duration_s = duration_s
        token = stack.token("operator")
        webs = range(len(stack.urls))
        self._apis = cycle([stack.client(token, web) for web in webs])
        socket_urls = [stack.socket_url("agent", web) for web in webs]
        self._fleet = SyntheticFleet(socket_urls, stack.token("agent"), CLUSTER, nodes)
        self._pushes: list[BrowserPush] = []
        self._api_latencies_s: list[float] = []
        self._memory_bytes: list[int] = []
        self.cpu_us_per_sample: dict[str, float] = {}
        """Each kind of process, such as `web`, took this much CPU time, with its work for both clients."""
        self.most_history_behind_s: float = 0
        self.median_delay_s: float | None = None
        self._last_behind_at = 0.0
        self._pauses_workers = False
        self._resumed_at = 0.0
        self._ends_at = 0.0

    def run(self) -> IngestResults:
        next(self._apis).post("clusters", json={"name": CLUSTER}).raise_for_status()
        browser_headers = self._stack.browser_headers()
        start = time.time() + START_DELAY_S + self._nodes / CONNECTIONS_PER_S
        self._ends_at = start + self._duration_s
        asyncio.run(self._apply_load(start, browser_headers))
        self._wait_for_history()
        return IngestResults(
            samples_kept=self._samples_target(start),
            browser_delay=self._delay_target(start),
            api_latency=self._api_target(),
            memory_growth=self._memory_target(),
        )

    def run_with_a_backlog(self) -> list[TargetResult]:
        """Pause the workers for the second quarter of the run, and see how the control plane catches up."""
        self._pauses_workers = True
        samples_kept = self.run().samples_kept
        current = (push for push in self._pushes if push.covers_until >= self._resumed_at - MAX_DELAY_S)
        current_after_s = next((push.received_at - self._resumed_at for push in current), self._duration_s)
        false_alerts = self.alerts_of_lost_nodes()
        print(f"History was whole {self._last_behind_at - self._resumed_at:.0f} s after the pause.\n")
        label = f"{self._label} after {self._duration_s / 4:.0f} s without workers,"
        return [
            replace(samples_kept, name=f"{label} samples in history"),
            TargetResult(
                f"{label} time until the browser is current",
                f"{current_after_s:.1f} s",
                f"{MAX_DELAY_S} s",
                met=current_after_s < MAX_DELAY_S,
            ),
            TargetResult(f"{label} alerts of lost nodes", str(false_alerts), "0", met=not false_alerts),
        ]

    def alerts_of_lost_nodes(self) -> int:
        """Count the alerts that fired on a silent node or agent while the whole fleet was reporting."""
        alerts = next(self._apis).get("alerts", params={"limit": 1000}).raise_for_status().json()["items"]
        return sum(
            alert["kind"] in ("node_lost", "stale_agent") and alert["started_at"] < self._ends_at
            for alert in alerts
        )

    def week_target(self) -> TargetResult:
        """Copy the run's first rollup over the past week, and time a request for that week."""
        self._stack.sql(
            "INSERT INTO telemetry_rollup (cluster_id, width_s, start, covered, tally) "
            f"SELECT cluster_id, {ROLLUP_WIDTH_S}, start - {ROLLUP_WIDTH_S} * back, covered, tally "
            f"FROM generate_series(1, {WEEK_S // ROLLUP_WIDTH_S}) back, "
            f"(SELECT * FROM telemetry_rollup WHERE width_s = {ROLLUP_WIDTH_S} ORDER BY start LIMIT 1) first"
        )
        reply = self._get("telemetry", since=time.time() - WEEK_S)
        took_s = reply.elapsed.total_seconds()
        name = f"A week's history, {len(reply.json()['points'])} points"
        return TargetResult(name, f"{1000 * took_s:.0f} ms", f"{MAX_WEEK_S} s", met=took_s < MAX_WEEK_S)

    async def _apply_load(self, start: float, browser_headers: dict[str, str]) -> None:
        watching = asyncio.create_task(self._watch_as_browser(browser_headers))
        # The fleet goes on a little longer, so that the run's last second can be pushed too.
        reporting = self._fleet.report(start, until=start + self._duration_s + MAX_DELAY_S)
        polling = asyncio.to_thread(self._poll_api, start)
        await asyncio.gather(reporting, polling, self._count_cpu(start), self._pause_workers(start))
        deadline = time.monotonic() + LAST_PUSH_WITHIN_S
        while self._covered_until() < self._ends_at + 1 and time.monotonic() < deadline:
            await asyncio.sleep(1)
        watching.cancel()

    async def _pause_workers(self, start: float) -> None:
        if not self._pauses_workers:
            return
        workers = [
            process.popen for name, process in self._stack.processes.items() if name.startswith("worker")
        ]
        for signal, share_of_run in (SIGSTOP, 1 / 4), (SIGCONT, 1 / 2):
            await asyncio.sleep(start + share_of_run * self._duration_s - time.time())
            for worker in workers:
                worker.send_signal(signal)
        self._resumed_at = time.time()

    def _wait_for_history(self) -> None:
        time.sleep(SETTLE_S)
        deadline = time.monotonic() + CATCH_UP_S
        while self._get("status").json().get("history_behind_s") and time.monotonic() < deadline:
            time.sleep(1)

    async def _count_cpu(self, start: float) -> None:
        await asyncio.sleep(start + WARM_UP_S - time.time())
        before_s = await asyncio.to_thread(self._cpu_s_by_kind)
        sent_before = len(self._fleet.sample_times)
        await asyncio.sleep(start + self._duration_s - time.time())
        after_s = await asyncio.to_thread(self._cpu_s_by_kind)
        sent = len(self._fleet.sample_times) - sent_before
        self.cpu_us_per_sample = {kind: 1e6 * (after_s[kind] - before_s[kind]) / sent for kind in after_s}

    def _cpu_s_by_kind(self) -> dict[str, float]:
        """Return the CPU time so far of each kind of process, with that of its children that have ended."""
        cpu_s = defaultdict[str, float](float)
        for name, process in self._stack.processes.items():
            kind, _, _number = name.partition("-")
            for member in process.family():
                with suppress(psutil.NoSuchProcess):
                    times = member.cpu_times()
                    cpu_s[kind] += times.user + times.system + times.children_user + times.children_system
        return cpu_s

    async def _watch_as_browser(self, headers: dict[str, str]) -> None:
        url = self._stack.socket_url(f"clusters/{CLUSTER}")
        async with connect(url, additional_headers=headers, proxy=None, max_size=None) as socket:
            async for text in socket:
                covers_until = json.loads(text)["at"]
                # While no node is live, a push has the clock's time rather than a whole second.
                if covers_until.is_integer() and covers_until > self._covered_until():
                    self._pushes.append(BrowserPush(covers_until, received_at=time.time()))

    def _covered_until(self) -> float:
        return self._pushes[-1].covers_until if self._pushes else 0

    def _poll_api(self, start: float) -> None:
        twinpath_processes = []
        for name, process in self._stack.processes.items():
            if name not in ("postgres", "redis"):
                twinpath_processes += process.family()
        polls = int(self._duration_s / POLL_EVERY_S)
        for number, route in enumerate(islice(cycle(POLLED_ROUTES), polls)):
            time.sleep(max(0, start + number * POLL_EVERY_S - time.time()))
            if time.time() > start + self._duration_s:
                return
            reply = self._get(route)
            self._api_latencies_s.append(reply.elapsed.total_seconds())
            if route == "status" and number % STATUS_READ_EVERY == 0:
                behind_s = reply.json().get("history_behind_s") or 0
                self.most_history_behind_s = max(self.most_history_behind_s, behind_s)
                if behind_s:
                    self._last_behind_at = time.time()
            self._memory_bytes.append(sum(process.memory_info().rss for process in twinpath_processes))

    def _get(self, route: str, **params: float) -> httpx.Response:
        return next(self._apis).get(f"clusters/{CLUSTER}/{route}", params=params).raise_for_status()

    def _samples_target(self, start: float) -> TargetResult:
        sent = len(self._fleet.sample_times)
        points = self._get("telemetry", since=start - SETTLE_S).json()["points"]
        kept = round(sum(nodes or 0 for point in points for nodes in point["nodes_reporting"].values()))
        return TargetResult(f"{self._label} samples in history", f"{kept:,} of {sent:,}", "all", kept == sent)

    def _delay_target(self, start: float) -> TargetResult:
        end = start + self._duration_s
        delays_s = [self._delay_s(taken_at) for taken_at in self._fleet.sample_times if taken_at < end]
        p99_s = float(np.percentile(delays_s, 99))
        self.median_delay_s = float(np.median(delays_s))
        name = f"{self._label} sample to browser, p99"
        return TargetResult(name, f"{p99_s:.2f} s", f"{MAX_DELAY_S} s", met=p99_s < MAX_DELAY_S)

    def _delay_s(self, taken_at: float) -> float:
        """Return the time until a push covered the sample's second, or the run's length if none did."""
        second = round(taken_at, 0)
        index = bisect_left(self._pushes, second, key=lambda push: push.covers_until)
        if index == len(self._pushes):
            return self._duration_s
        return self._pushes[index].received_at - taken_at

    def _api_target(self) -> TargetResult:
        p99_ms = 1000 * float(np.percentile(self._api_latencies_s, 99))
        name = f"{self._label} API, p99"
        return TargetResult(name, f"{p99_ms:.0f} ms", f"{MAX_API_MS} ms", met=p99_ms < MAX_API_MS)

    def _memory_target(self) -> TargetResult:
        _, second_fifth, *_, last_fifth = np.array_split(self._memory_bytes, 5)
        early_mb = float(np.median(second_fifth)) / 1e6
        late_mb = float(np.median(last_fifth)) / 1e6
        return TargetResult(
            f"{self._label} memory, second fifth to last",
            f"{early_mb:.0f} to {late_mb:.0f} MB",
            f"{MAX_MEMORY_GROWTH:+.0%}",
            met=late_mb < (1 + MAX_MEMORY_GROWTH) * early_mb,
        )
