"""These tests kill and stall the processes of a production control plane, and race its writers."""

import time
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from itertools import count, cycle
from signal import SIGCONT, SIGSTOP
from threading import Event

import httpx
import psycopg
import pytest
from playwright.sync_api import expect
from websockets.exceptions import WebSocketException

from benchmarks.stack import eventually
from tests.e2e.wire import agent_socket, report, sample

AGENTS = 8
PRESETS = ["basic", "stock", "prefill-only", "dualpath"]
TICKS_HAVE_ENDED = "SELECT max(ticked_at) < extract(epoch FROM now()) - 3 FROM telemetry_present"


@pytest.fixture(scope="module")
def webs(production):
    token = production.token("operator")
    return [production.client(token, web) for web in range(2)]


class Load:
    """The load is some agents and an operator. Each tries the two web processes by turns."""

    def __init__(self, stack, webs):
        self._stack = stack
        self._webs = webs
        self._token = stack.token("agent")
        self.stored = [0] * AGENTS
        self.revisions = {}
        self.plans = []
        self.stop = Event()

    def agent(self, number):
        """Send samples that each carry one byte. A sample is sent again until it is acknowledged."""
        name = f"host-{number}"
        webs = cycle([1, 0] if number % 2 else [0, 1])
        while True:
            with (
                suppress(OSError, WebSocketException),
                agent_socket(self._stack, self._token, "c", next(webs), source=name) as socket,
            ):
                while report(socket, sample(self.stored[number] + 1, name, received=1))["type"] == "stored":
                    self.stored[number] += 1
                    if self.stop.wait(0.2):
                        return
            time.sleep(0.2)

    def operator(self):
        """Keep changing the policy and reading the plan."""
        for web, turn in zip(cycle(self._webs), count()):
            if self.stop.wait(0.2):
                return
            policy = {"preset": PRESETS[turn % 4], "beta_s": turn + 10}  # a preset's own 5 is not stored
            with suppress(httpx.TransportError):
                if (reply := web.put("clusters/c/policy", json=policy)).is_success:
                    revision = int(reply.headers["ETag"].strip('W/"'))
                    assert revision not in self.revisions
                    self.revisions[revision] = policy
                assert reply.status_code in (200, 503)
                if (reply := web.get("clusters/c/plan")).is_success:
                    self.plans.append(reply.json()["number"])

    def wait_for_progress(self):
        stored = list(self.stored)
        plans = len(set(self.plans))
        eventually(lambda: all(now > then for now, then in zip(self.stored, stored, strict=True)))
        eventually(lambda: len(set(self.plans)) > plans + 1)


def test_nothing_acknowledged_is_lost_or_doubled(production, webs):
    webs[0].post("clusters", json={"name": "c", "preset": "paper-27b"}).raise_for_status()
    load = Load(production, webs)
    with ThreadPoolExecutor(AGENTS + 1) as pool:
        running = [pool.submit(load.operator), *(pool.submit(load.agent, each) for each in range(AGENTS))]
        try:
            load.wait_for_progress()
            for name, has_a_replica in (
                ("web-0", True),
                ("worker-0", True),
                ("redis", False),
                ("postgres", False),
            ):
                production.processes[name].kill()
                if has_a_replica:
                    load.wait_for_progress()
                else:
                    time.sleep(3)
                production.processes[name].start()
                production.wait_until_ready()
                load.wait_for_progress()
        finally:
            load.stop.set()
        for each in running:
            each.result(90)

    eventually(lambda: production.sql("SELECT 1 FROM telemetry_storedsample WHERE NOT folded") == [])
    since = {"since": time.time() - 1200, "until": time.time() + 60}

    def counted():
        points = webs[0].get("clusters/c/telemetry", params=since).json()["points"]
        return sum(point["read_bytes_per_s"]["prefill"] for point in points)

    eventually(lambda: webs[0].get("clusters/c/status").json()["at"] is None)
    assert counted() == sum(load.stored)
    kept = webs[1].get("clusters/c/policy/revisions?limit=1000").json()["items"]
    assert load.revisions.items() <= {each["revision"]: each["policy"] for each in kept}.items()
    assert len({str(each["policy"]) for each in kept}) == len(kept)
    assert load.plans == sorted(load.plans)


def test_a_tick_that_does_not_end_holds_up_no_other_cluster(production, webs):
    def ticks_of(name):
        cluster = f"SELECT id FROM clusters_cluster WHERE name = '{name}'"
        return f"SELECT sequence FROM telemetry_present WHERE cluster_id = ({cluster})"

    for name in "slow", "quick":
        webs[0].post("clusters", json={"name": name}).raise_for_status()
        eventually(lambda name=name: production.sql(ticks_of(name)))
    with psycopg.connect(production.environment["DATABASE_URL"]) as slow_tick:
        slow_tick.execute(ticks_of("slow") + " FOR UPDATE")
        [(before,)] = production.sql(ticks_of("quick"))
        eventually(lambda: production.sql(ticks_of("quick"))[0][0] > before + 2)
        assert production.sql("SELECT pid FROM pg_locks WHERE NOT granted AND locktype = 'tuple'") == []


def test_of_two_writers_one_wins(webs):
    webs[0].post("clusters", json={"name": "contested"}).raise_for_status()
    route = "clusters/contested/policy"

    def write(web, beta_s, seen):
        return web.put(route, json={"beta_s": beta_s}, headers={"If-Match": seen})

    with ThreadPoolExecutor(2) as pool:
        for turn in range(1, 40, 2):
            seen = webs[0].get(route).headers["ETag"]
            replies = list(pool.map(write, webs, [turn, turn + 1], [seen, seen]))
            assert sorted(reply.status_code for reply in replies) == [200, 412]
            assert webs[1].get(route).json() == next(reply.json() for reply in replies if reply.is_success)


def test_two_operators_neither_undo_each_other_nor_empty_a_pool(webs):
    pool = {"nodes": 1, "hardware": "hgx-h200", "tp": 8}
    definition = {"name": "shared", "cluster": {"model": "qwen2.5-32b", "colocated": pool}}
    webs[0].post("clusters", json=definition).raise_for_status()
    route = "clusters/shared/instances"

    def add(web, name):
        instance = {"name": name, "role": "colocated", "tp": 8, "dp": 1, "ep": 1, "nodes": [name]}
        return web.post(route, json=instance | {"new_nodes": [{"name": name}]}).status_code

    def remove(web, name):
        return web.delete(f"{route}/{name}").status_code

    with ThreadPoolExecutor(2) as threads:
        for turn in range(5):
            [old] = webs[0].get("clusters/shared").json()["instances"]
            names = [f"a{turn}", f"b{turn}"]
            assert list(threads.map(add, webs, names)) == [201, 201]
            assert webs[0].get("clusters/shared").json()["cluster"]["colocated"]["nodes"] == 3
            assert remove(webs[0], old["name"]) == 204
            assert sorted(threads.map(remove, webs, names)) == [204, 409]


def test_an_open_overview_says_that_ticks_have_stopped_and_so_does_a_reloaded_one(production, webs, page):
    clock = production.processes["clock"].popen
    with agent_socket(production, production.token("agent"), "stalled") as socket:
        report(socket, sample(1))
        page.goto(production.login_link())
        page.goto(f"{production.urls[0]}/clusters/stalled")
        expect(page.locator("#diagnosis h2")).to_be_visible()
        clock.send_signal(SIGSTOP)
        try:
            eventually(lambda: production.sql(TICKS_HAVE_ENDED) == [(True,)])
            report(socket, sample(2))
            expect(page.locator("#diagnosis")).to_contain_text("ticks have stopped")
            with page.expect_websocket() as opened:
                page.reload()
            assert "ticks have stopped" in opened.value.wait_for_event("framereceived")
            expect(page.locator("#diagnosis")).to_contain_text("ticks have stopped")
        finally:
            clock.send_signal(SIGCONT)
        expect(page.locator("#diagnosis")).not_to_contain_text("ticks have stopped")
