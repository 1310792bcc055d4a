"""How large a fleet one machine can watch. The fleet, the browser and the API's client share that machine."""

import asyncio
import json
import sys
import time
from bisect import bisect_left
from dataclasses import dataclass, field
from itertools import count, cycle

import httpx
import numpy as np
from websockets.asyncio.client import connect

from benchmarks.common import TargetResult, finish
from benchmarks.fleet import Fleet
from benchmarks.stack import Stack

CLUSTER = "fleet"
ROUTES = ["status", "telemetry", "policy", "status"]
API_EVERY_S = 0.25
SETTLE_S = 10
WEEK_S = 7 * 86400


@dataclass
class Trial:
    """One fleet against one control plane, while a page is open and a script polls the API."""

    stack: Stack
    nodes: int
    span_s: int
    shown: list[tuple[float, float]] = field(default_factory=list)
    """The second up to which a push covered every node, and when it came."""
    api_s: list[float] = field(default_factory=list)
    memory_bytes: list[int] = field(default_factory=list)

    def run(self, label: str) -> list[TargetResult]:
        token, webs = self.stack.token("operator"), range(len(self.stack.urls))
        self._apis = cycle([self.stack.client(token, web) for web in webs])
        next(self._apis).post("clusters", json={"name": CLUSTER}).raise_for_status()
        urls = [self.stack.socket_url("agent", web) for web in webs]
        fleet = Fleet(urls, self.stack.token("agent"), CLUSTER, self.nodes)
        start = asyncio.run(self._load(fleet, self.stack.browser_headers()))
        time.sleep(SETTLE_S)

        sent, counted = len(fleet.taken_at), self._counted(start)
        delay_s = np.percentile([self._delay_s(at) for at in fleet.taken_at if at < start + self.span_s], 99)
        api_ms = 1e3 * np.percentile(self.api_s, 99)
        _, early, _, _, late = (np.median(part) / 1e6 for part in np.array_split(self.memory_bytes, 5))
        name = f"{label}, {self.nodes} nodes:"
        return [
            TargetResult(f"{name} samples in history", f"{counted:,} of {sent:,}", "all", counted == sent),
            TargetResult(f"{name} sample to browser, p99", f"{delay_s:.2f} s", "3 s", bool(delay_s < 3)),
            TargetResult(f"{name} API, p99", f"{api_ms:.0f} ms", "250 ms", bool(api_ms < 250)),
            TargetResult(
                f"{name} memory, second fifth to last",
                f"{early:.0f} to {late:.0f} MB",
                "+5%",
                bool(late < 1.05 * early),
            ),
        ]

    async def _load(self, fleet: Fleet, headers: dict[str, str]) -> float:
        start = time.time() + 5 + self.nodes / 50
        watching = asyncio.create_task(self._watch(headers))
        await asyncio.gather(
            fleet.report(start, start + self.span_s + 3), asyncio.to_thread(self._poll, start)
        )
        await asyncio.sleep(3)
        watching.cancel()
        return start

    async def _watch(self, headers: dict[str, str]) -> None:
        url = self.stack.socket_url(f"clusters/{CLUSTER}")
        async with connect(url, additional_headers=headers, proxy=None, max_size=None) as socket:
            async for text in socket:
                if (at := json.loads(text)["at"]).is_integer():  # else no node is live, and it is the time
                    self.shown.append((at, time.time()))

    def _poll(self, start: float) -> None:
        ours = [each for name, each in self.stack.processes.items() if name not in ("postgres", "redis")]
        members = [member for process in ours for member in process.family()]
        for turn, route in zip(range(int(self.span_s / API_EVERY_S)), cycle(ROUTES)):
            time.sleep(max(0, start + turn * API_EVERY_S - time.time()))
            if time.time() > start + self.span_s:
                return
            self.api_s.append(self._get(route).elapsed.total_seconds())
            self.memory_bytes.append(sum(member.memory_info().rss for member in members))

    def _get(self, route: str, **params: float) -> httpx.Response:
        return next(self._apis).get(f"clusters/{CLUSTER}/{route}", params=params).raise_for_status()

    def _delay_s(self, taken_at: float) -> float:
        """Until a push covers its second for the whole fleet; the run's span if none ever does."""
        first = bisect_left(self.shown, (round(taken_at),))
        return self.shown[first][1] - taken_at if first < len(self.shown) else self.span_s

    def _counted(self, start: float) -> int:
        points = self._get("telemetry", since=start - 10).json()["points"]
        return round(sum(nodes or 0 for point in points for nodes in point["nodes_reporting"].values()))

    def week(self) -> TargetResult:
        """The run's own rollup is copied over the past week."""
        self.stack.sql(
            "INSERT INTO telemetry_rollup (cluster_id, width_s, start, covered, tally) "
            "SELECT cluster_id, 900, start - 900 * back, covered, tally FROM generate_series(1, 672) back, "
            "(SELECT * FROM telemetry_rollup WHERE width_s = 900 ORDER BY start LIMIT 1) first"
        )
        reply = self._get("telemetry", since=time.time() - WEEK_S)
        took_ms = 1e3 * reply.elapsed.total_seconds()
        name = f"A week's history, {len(reply.json()['points'])} points"
        return TargetResult(name, f"{took_ms:.0f} ms", "1 s", took_ms < 1000)


def on_postgresql(nodes: int, span_s: int) -> list[TargetResult]:
    with Stack() as stack:
        stack.start_production()
        trial = Trial(stack, nodes, span_s)
        return [*trial.run("PostgreSQL"), trial.week()]


def on_sqlite(nodes: int, span_s: int) -> list[TargetResult]:
    with Stack() as stack:
        stack.start_web("up", "twinpath", "up", "--no-demo")
        return Trial(stack, nodes, span_s).run("SQLite")


def main() -> None:
    targets = on_postgresql(500, 300) + on_sqlite(144, 300)
    print("Where it breaks, in runs of a minute:")
    for nodes in count(750, 250):
        dropped, delay, api, *_ = on_postgresql(nodes, 60)
        print(f"{nodes} nodes: {dropped.figure} samples, {delay.figure} to the browser, API {api.figure}")
        sys.stdout.flush()
        if not (dropped.met and delay.met):
            break
    finish(targets)


if __name__ == "__main__":
    main()
