"""What-if runs on real workers, and faults in a running twin."""

import json
import re
from contextlib import contextmanager
from pathlib import Path

import pytest

from benchmarks.stack import Stack, eventually
from tests.support import TURNS, program

HELD_SEED = 1000
HELD = {"scenario": "paper-27b", "set": {"workload.agents": 8, "seed": HELD_SEED}}
"""A worker stops part-way through this run until the test removes `hold_file`; see the folder held_runs."""


def hold_file(stack):
    return stack.folder / "hold"


@contextmanager
def stack_that_holds_runs():
    with Stack(PYTHONPATH=str(Path(__file__).with_name("held_runs")), HELD_SEED=str(HELD_SEED)) as stack:
        stack.environment["HOLD_FILE"] = str(hold_file(stack))
        yield stack


@pytest.fixture(scope="module")
def embedded():
    with stack_that_holds_runs() as stack:
        stack.start_twinpath_up()
        yield stack


@pytest.fixture(scope="module")
def production():
    program("initdb")
    program("redis-server")
    with stack_that_holds_runs() as stack:
        stack.start_production()
        yield stack


def workers_of(stack):
    """Celery rewrites its command line, which then reads as one word or many, by its length."""
    family = [member for process in stack.processes.values() for member in process.family()]
    return [member for member in family if re.search(r"--queues \S*work", " ".join(member.cmdline()))]


@pytest.mark.parametrize(("mode", "count"), [("embedded", 1), ("production", 2)])
def test_a_run_whose_worker_is_killed_finishes_once(request, mode, count):
    stack = request.getfixturevalue(mode)
    api = stack.client(stack.token("operator"))
    hold_file(stack).touch()
    route = f"simulations/{api.post('simulations', json=HELD).json()['id']}"
    eventually(lambda: api.get(route).json()["progress"] > 0)
    held = api.get(route).json()
    assert held["state"] == "running"
    assert held["progress"] < 1

    workers = workers_of(stack)
    assert len(workers) == count
    for worker in workers:
        worker.kill()
    for name, process in stack.processes.items():
        if name.startswith("worker"):
            process.popen.wait()
            process.start()
    hold_file(stack).unlink()

    [run] = eventually(lambda: api.get(route).json().get("runs"))
    assert (run["state"], run["attempts"]) == ("done", 2)
    requests = run["outcome"]["result"]["requests"]
    assert requests["completed"] == requests["submitted"]


def test_a_waiting_command_outlasts_a_restart_of_the_web_process(production):
    token = production.token("operator")
    hold_file(production).touch()
    number = production.client(token).post("simulations", json=HELD).json()["id"]
    server = {"TWINPATH_TOKEN": token, "TWINPATH_SERVER": production.urls[0]}
    waiting = production.start("waiting", "twinpath", "whatif", "show", number, **server)
    eventually(lambda: f"simulation {number}" in waiting.log.read_text())
    web = production.processes["web-0"]
    web.kill()
    web.start()
    production.wait_until_ready()
    hold_file(production).unlink()
    eventually(lambda: waiting.popen.poll() is not None)
    assert waiting.popen.returncode == 0
    assert "The job takes" in waiting.log.read_text()


def test_points_fan_out_and_can_be_cancelled(production):
    token = production.token("operator")
    api = production.client(token)
    hold_file(production).touch()
    number = api.post("simulations", json=HELD | {"seeds": 4}).json()["id"]
    route = f"simulations/{number}"
    eventually(lambda: api.get(route).json()["run_counts"]["running"] == 2)
    eventually(lambda: api.get(route).json()["progress"] > 0)

    def whatif(arguments):
        server = {"TWINPATH_TOKEN": token, "TWINPATH_SERVER": production.urls[0]}
        return production.output("whatif", *arguments.split(), **server)

    assert whatif(f"cancel {number}") == "cancelled"
    assert f"{number}\tstudy\tcancelled" in whatif("list")
    assert "not every run finished" in whatif(f"show {number}")

    # The hold is never lifted, so only the cancellation can have freed a worker for this run.
    (production.folder / "t.csv").write_text(f"{TURNS}a,900,5,0,\na,1000,5,896,100\n")
    found = json.loads(whatif("run paper-27b --trace t.csv --set workload.max_think_s=1 --json"))
    assert 1 < found["rows"][0]["figures"]["jct_s"]["mean"] < 2
    assert found == api.get(f"simulations/{found['id']}").json()


def test_the_plan_steers_around_faults_in_a_running_twin(embedded):
    api = embedded.client(embedded.token("operator"))
    sides = {"prefill": {"nodes": 2}, "decode": {"nodes": 2}}
    load = {"agents": 2500, "tool_s": 30}
    api.post(
        "clusters",
        json={"name": "c", "simulated": True, "preset": "paper-27b", "cluster": sides, "workload": load},
    )
    api.put("clusters/c/policy", json={"preset": "adaptive", "keep_in": "none"})
    embedded.start(
        "twin",
        "twinpath-agent",
        "twin",
        "--server",
        embedded.urls[0],
        "--cluster",
        "c",
        TWINPATH_TOKEN=embedded.token("agent"),
    )

    def plan_once(check):
        eventually(lambda: (plan := api.get("clusters/c/plan").json()).get("read_share") and check(plan))

    plan_once(lambda plan: plan["read_share"]["prefill-0"] == 0.25)
    slow = api.post("clusters/c/faults", json={"kind": "nic", "node": "prefill-0", "speed": 0.25}).json()
    api.post("clusters/c/faults", json={"kind": "node", "node": "decode-1", "for_s": 600}).raise_for_status()
    plan_once(lambda plan: plan["read_share"]["prefill-0"] < 0.15 and plan["avoid"] == ["decode-1"])
    api.delete(f"clusters/c/faults/{slow['id']}").raise_for_status()
    plan_once(lambda plan: plan["read_share"]["prefill-0"] > 0.25)
    api.post("clusters", json={"name": "real"})
    assert api.post("clusters/real/faults", json={"kind": "flush"}).status_code == 409
