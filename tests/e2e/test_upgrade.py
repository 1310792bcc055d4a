"""The first release fills a database, and today's code opens it by the manual's steps.

What the release itself answered is the expected value. Its agents run on through the upgrade.
"""

import csv
import json
import sqlite3
import time
import zlib
from contextlib import closing

import httpx
import psycopg
import pytest
import yaml

from benchmarks import release
from benchmarks.ports import free_port
from benchmarks.stack import Stack, eventually
from tests.e2e.wire import agent_socket, report, sample
from tests.support import TURNS, assert_contains, program

PASSWORD = "correct horse battery"
MANIFEST = """
version: 1
clusters:
- {name: real, preset: paper-qwen32b, slo: {ttft_s: 7}, policy: {preset: stock}}
- {name: simulated, simulated: true, preset: paper-27b, workload: {agents: 40, tool_s: 1}}
"""
TRACE = f"{TURNS}a,900,5,0,\na,1000,5,896,1\nb,700,9,0,\n"
SWEEP = {"scenario": "paper-27b", "set": {"workload.agents": 1}, "vary": {"policy": ["basic", "dualpath"]}}
LASTING_ROUTES = [
    "clusters/real",
    "clusters/real/nodes/prefill-0",
    "clusters/real/policy",
    "clusters/real/policy/revisions",
    "clusters/real/policy/diff",
    "clusters/simulated",
    "export",
    "users",
    "simulations/1",
    "simulations/2",
    "simulations/1/export",
]


class Upgrade:
    """Making one of these runs the release, notes its answers, and upgrades it."""

    def __init__(self, stack):
        self.stack = stack
        self.url = f"http://127.0.0.1:{free_port()}"
        self.agents = {}
        stack.urls.append(self.url)
        up = self._start_up("release", release.command())
        self.api = stack.client(self._run_release("token", "create", "admin", "--role", "admin"))
        self._fill()
        self._stop_the_clock(up)
        self._note_answers()
        self._leave_work_undone()

        self._run_release("backup", "release.backup")
        up.popen.terminate()
        up.kill()
        self.unfolded = self._sql("SELECT count(*) FROM telemetry_storedsample WHERE NOT folded")
        self.stopped_at = time.time()
        stack.output("migrate")
        self.spooled_at = self._stop_with_a_spool()
        self._start_up("today", ["twinpath"])

    def post(self, route, **request):
        return self.api.post(route, **request).raise_for_status().json()

    def get(self, route):
        return self.api.get(route).raise_for_status().json()

    def times_in_history(self, cluster):
        return [point["at"] for point in self.get(f"clusters/{cluster}/telemetry")["points"]]

    def start_node_agent(self, twinpath_agent, cluster):
        options = ["--role", "prefill", "--name", "host", "--nic", "lo=storage@100", "--spool", cluster]
        self._start_agent(cluster, *twinpath_agent, "run", *options)

    def sign_in(self):
        browser = httpx.Client(base_url=self.url, trust_env=False, timeout=self.api.timeout)
        token = browser.get("/login").cookies["csrftoken"]
        browser.post("/login", data={"username": "ada", "password": PASSWORD, "csrfmiddlewaretoken": token})
        assert "twinpath_session" in browser.cookies
        return browser

    def _start_up(self, name, twinpath):
        up = self.stack.start(name, *twinpath, "up", "--no-demo", "--port", httpx.URL(self.url).port)
        self.stack.wait_until_ready()
        return up

    def _run_release(self, *arguments):
        command = self.stack.start(f"release-{arguments[0]}", *release.command(), *arguments)
        assert command.popen.wait() == 0, command.log.read_text()
        return command.log.read_text().strip()

    def _start_agent(self, cluster, *command):
        if cluster not in self.agents:
            self.agents[cluster] = self.post("tokens", json={"name": cluster, "role": "agent"})["token"]
        joining = ["--server", self.url, "--cluster", cluster]
        self.stack.start(cluster, *command, *joining, TWINPATH_TOKEN=self.agents[cluster])

    def _fill(self):
        self.post("apply", json=yaml.safe_load(MANIFEST))
        self._start_agent("simulated", *release.command("twinpath-agent"), "twin")
        for cluster in "lasting", "spooling":
            self.start_node_agent(release.command("twinpath-agent"), cluster)
        for policy in {"preset": "prefill-only"}, {"preset": "dualpath", "beta_s": 11}:
            self.api.put("clusters/real/policy", json=policy).raise_for_status()
        self.post("clusters/real/policy/rollback", json={"revision": 2})
        self.post("clusters/real/nodes/decode-0/drain")
        self.api.put("users/ada", json={"role": "operator", "password": PASSWORD}).raise_for_status()
        self.browser = self.sign_in()
        self.viewer = self.post("tokens", json={"name": "viewer", "role": "viewer", "days": 30})["token"]
        tied = {"name": "real", "role": "agent", "cluster": "real"}
        self.agents["real"] = self.post("tokens", json=tied)["token"]
        trace = self.post("traces?name=turns.csv", content=TRACE)
        self.replay = {"scenario": "paper-27b", "trace": trace["id"]}
        for question in SWEEP, self.replay:
            self.post("simulations", json=question)

        eventually(lambda: {each["state"] for each in self.get("simulations")["items"]} == {"done"})
        eventually(lambda: len(self.get("clusters")["items"]) == 4)
        eventually(lambda: self.times_in_history("lasting") and self.times_in_history("spooling"))
        eventually(lambda: len(self.times_in_history("simulated")) > 4)

    def _stop_the_clock(self, up):
        [clock] = [member for member in up.family() if "beat" in " ".join(member.cmdline()).split()]
        clock.suspend()
        up.remember_family()

    def _note_answers(self):
        first, *_, last_but_one, _ = self.times_in_history("simulated")
        history = f"clusters/simulated/telemetry?since={first}&until={last_but_one}"
        self.answers = {route: self.get(route) for route in [*LASTING_ROUTES, history]}
        self.tables = {
            number: self.api.get(f"simulations/{number}/export?format=csv").text for number in (1, 2)
        }
        self.audit = self.get("audit")["items"]
        self.tokens = self.get("tokens")["items"]
        self.plan = self.get("clusters/real/plan")

    def _leave_work_undone(self):
        self.queued = self.post("simulations", json=self.replay)["id"]
        with agent_socket(self.stack, self.agents["real"], "real") as socket:
            self.last_samples = [sample(number, received=100) for number in (1, 2, 3)]
            assert report(socket, *self.last_samples)["type"] == "stored"

    def _stop_with_a_spool(self):
        """Stop the agent once it has spooled a sample, and return the times of those in its spool."""
        spool = self.stack.folder / "spooling"
        eventually(lambda: spool.stat().st_mtime > self.stopped_at + 1)
        agent = self.stack.processes["spooling"].popen
        agent.terminate()
        agent.wait()
        with closing(sqlite3.connect(spool)) as db:
            rows = db.execute("SELECT json FROM samples").fetchall()
        return [json.loads(zlib.decompress(packed))["taken_at"] for [packed] in rows]

    def _sql(self, query):
        url = self.stack.environment.get("DATABASE_URL")
        file = f"{self.stack.environment['TWINPATH_HOME']}/twinpath.sqlite3"
        with closing(psycopg.connect(url) if url else sqlite3.connect(file)) as db:
            return db.execute(query).fetchone()[0]


@pytest.fixture(scope="module", params=["sqlite", "postgresql"])
def upgrade(request):
    try:
        release.tree()
    except release.ReleaseMissingError as missing:
        pytest.skip(str(missing))
    with Stack() as stack:
        if request.param == "postgresql":
            program("initdb")
            program("redis-server")
            stack.start_stores()
        yield Upgrade(stack)


def test_a_spool_of_the_release_is_sent_by_todays_agent(upgrade):
    assert upgrade.spooled_at
    upgrade.start_node_agent(["twinpath-agent"], "spooling")
    newest = max(upgrade.spooled_at)
    eventually(lambda: any(newest - 1.5 < at < newest + 1 for at in upgrade.times_in_history("spooling")))


def test_clusters_policies_history_and_results_are_what_the_release_answered(upgrade):
    for route, answer in upgrade.answers.items():
        assert_contains(upgrade.get(route), answer, route)
    assert_contains(upgrade.get("audit")["items"][-len(upgrade.audit) :], upgrade.audit, "audit")
    plan = upgrade.get("clusters/real/plan")
    assert plan["number"] >= upgrade.plan["number"]
    assert_contains(plan["switches"], upgrade.plan["switches"], "switches")
    for number, table in upgrade.tables.items():
        export = f"simulations/{number}/export?format="
        rows = list(csv.DictReader(upgrade.api.get(export + "csv").text.splitlines()))
        assert_contains(rows, list(csv.DictReader(table.splitlines())), export)
        assert "<table" in upgrade.api.get(export + "html").raise_for_status().text


def test_users_and_tokens_still_work(upgrade):
    assert upgrade.browser.get("/session").status_code == 204
    assert upgrade.sign_in().get("/").status_code == 200
    viewer = upgrade.stack.client(upgrade.viewer)
    assert viewer.get("clusters/real").status_code == 200
    assert viewer.put("clusters/real/policy", json={"preset": "basic"}).status_code == 403
    tokens = {token["name"]: token for token in upgrade.get("tokens")["items"]}
    assert_contains(tokens, {token["name"]: token for token in upgrade.tokens}, "tokens")


def test_a_run_that_was_queued_plays_the_trace_that_was_uploaded(upgrade):
    [run] = eventually(lambda: upgrade.get(f"simulations/{upgrade.queued}").get("runs"))
    assert run["state"] == "done", run
    assert run["outcome"]["result"]["requests"]["completed"] == 3
    assert [(trace["name"], trace["size_bytes"]) for trace in upgrade.get("traces")["items"]] == [
        ("turns.csv", len(TRACE))
    ]


def test_samples_that_were_not_folded_count_once_even_if_they_are_sent_again(upgrade):
    def received():
        points = upgrade.get("clusters/real/telemetry")["points"]
        return sum(point["read_bytes_per_s"]["prefill"] for point in points)

    assert upgrade.unfolded
    assert eventually(received) == 300
    with agent_socket(upgrade.stack, upgrade.agents["real"], "real") as socket:
        assert report(socket, *upgrade.last_samples, sample(4, received=1))["type"] == "stored"
    eventually(lambda: received() > 300)
    assert received() == 301


def test_the_manifests_and_the_backup_of_the_release_give_the_same_clusters(upgrade, write):
    stack = upgrade.stack
    exported = upgrade.answers["export"]
    applied = upgrade.post("apply?dry_run=true", json=exported)
    assert {cluster["outcome"] for cluster in applied["clusters"]} == {"unchanged"}

    elsewhere = {"TWINPATH_HOME": str(stack.folder / "second")}
    if url := stack.environment.get("DATABASE_URL"):
        stack.sql("CREATE DATABASE second")
        elsewhere["DATABASE_URL"] = url.removesuffix("postgres") + "second"
    stack.output("restore", "release.backup", **elsewhere)
    manifest = write("exported.yaml", yaml.safe_dump(exported))
    assert stack.output("apply", "-f", manifest, **elsewhere).count(": unchanged") == 4


def test_the_agents_of_the_release_go_on_reporting_and_following_plans(upgrade):
    started_at = time.time()
    eventually(lambda: max(upgrade.times_in_history("lasting")) > started_at)
    assert any(upgrade.stopped_at < at < started_at - 1 for at in upgrade.times_in_history("lasting"))

    before = upgrade.get("clusters/simulated/plan")["number"]
    upgrade.api.put("clusters/simulated/policy", json={"preset": "prefill-only"}).raise_for_status()

    def follows_a_new_plan():
        followers = upgrade.get("clusters/simulated/plan")["followers"]
        return any(number and number > before for number in followers.values())

    eventually(follows_a_new_plan)
    for name in "lasting", "simulated":
        agent = upgrade.stack.processes[name]
        assert agent.popen.poll() is None
        assert "cannot read" not in agent.log.read_text()
