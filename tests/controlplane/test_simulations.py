import gzip
import json
from datetime import timedelta
from pathlib import Path

import pytest
from django.utils import timezone

from controlplane.access.actors import COMMAND_LINE
from controlplane.whatif import worker
from controlplane.whatif.models import Run, Simulation
from dashboard.pages import comparison
from dashboard.pages import result as result_page
from tests.support import TURNS, assert_contains, play

SMALL = {"scenario": "paper-27b", "set": {"workload.agents": 4}}
PEOPLE = {"name": "people", "priority": 1, "trace": "no-such-file.csv"}
ROLLOUTS = {"name": "rollouts", "preset": "agent-64k", "agents": 2}
STORED = Path(__file__).with_name("stored")
"""Each file has the rows that version 0.1.0 stored for one simulation, and what it replied and exported."""
pytestmark = pytest.mark.django_db(transaction=True)


def start(operator, **question):
    response = operator("POST", "simulations", question)
    assert response.status_code == 202, response.content
    return f"simulations/{response.json()['id']}"


def restore(stored):
    simulation = Simulation.objects.create(**stored["simulation"])
    Run.objects.bulk_create(Run(simulation=simulation, **run) for run in stored["runs"])
    return f"simulations/{simulation.pk}"


@pytest.mark.parametrize("name", ["sweep", "capacity", "plan"])
def test_a_result_that_an_earlier_version_stored_opens_and_exports(operator, name):
    stored = json.loads((STORED / f"{name}.json").read_text())
    route = restore(stored)
    found = operator.get(route)
    assert set(found) == set(stored["reply_keys"])
    assert found["input"] == stored["simulation"]["input"]
    assert found["rows"] == stored["reply_rows"]
    outcomes = [found["answer"]] if name == "plan" else [run["outcome"] for run in found["runs"]]
    assert_contains(outcomes, [json.loads(run["outcome"]) for run in stored["runs"]])
    assert operator.get(f"{route}/export") == found
    exported = operator("GET", f"{route}/export?format=csv").text
    if name == "plan":  # It has gained columns, which follow those that it had.
        pairs = zip(exported.splitlines(), stored["csv"].splitlines(), strict=True)
        assert all(line.startswith(f"{earlier},") for line, earlier in pairs)
    else:
        assert exported == stored["csv"]
    assert f"<h1>{name}, simulated</h1>" in operator("GET", f"{route}/export?format=html").text


def test_the_verdict_on_an_earlier_version_s_result_knows_that_it_met_the_slo(operator):
    route = restore(json.loads((STORED / "sweep.json").read_text()))
    assert "the SLO is met, with a mean TTFT" in operator("GET", f"{route}/export?format=html").text


def test_a_running_simulation_s_page_gives_the_time_left_at_its_pace_so_far(operator):
    route = start(operator, **SMALL)
    number = int(route.rpartition("/")[2])

    def page():
        return str(result_page.layout(COMMAND_LINE, {}, number))

    assert "running_since" not in operator.get(route)
    worker.claim()
    assert "running_since" in operator.get(route)
    Run.objects.update(started_at=timezone.now() - timedelta(minutes=10), progress=0.02)
    assert "to go" not in page()
    Run.objects.update(progress=0.25)
    assert "25% done. At this pace, about 30 minutes to go." in page()
    Run.objects.update(progress=0.98)
    assert "under a minute to go" in page()


def test_a_stored_result_is_not_held_to_the_present_rules(operator):
    stored = json.loads((STORED / "sweep.json").read_text())
    run = stored["runs"][0]
    for scenario in stored["simulation"]["input"]["scenario"], run["scenario"]:
        scenario["policy"]["retired_switch"] = True
        scenario["faults"][0]["at_s"] = -1
    outcome = json.loads(run["outcome"])
    outcome["result"]["retired_figure"] = 1
    run["outcome"] = json.dumps(outcome)
    route = restore(stored)
    assert operator.get(route)["runs"][0]["scenario"] == run["scenario"]
    assert operator("GET", f"{route}/export?format=html").status_code == 200


def test_a_comparison_says_when_its_whatifs_were_run_by_different_versions(operator):
    stored = json.loads((STORED / "sweep.json").read_text())
    ids = [restore(stored).removeprefix("simulations/") for _ in range(2)]
    assert "different versions" not in str(comparison.layout(COMMAND_LINE, {"id": ids}))
    Run.objects.filter(simulation_id=ids[1]).update(version="0.2.0")
    assert f"(#{ids[0]} by 0.1.0; #{ids[1]} by 0.2.0)" in str(comparison.layout(COMMAND_LINE, {"id": ids}))


def test_a_cancelled_plan_has_no_answer_and_still_exports(operator):
    route = start(operator, scenario="paper-27b", plan={"gpus": 16})
    operator("POST", f"{route}/cancel")
    assert operator.get(route)["answer"] is None
    for file_format in "json", "csv", "html":
        assert operator("GET", f"{route}/export?format={file_format}").status_code == 200


def test_simulations_are_listed_newest_first_in_pages(operator):
    for name in "abc":
        start(operator, name=name, **SMALL)
    page = operator.get("simulations?limit=2&offset=1")
    assert (page["count"], [each["name"] for each in page["items"]]) == (3, ["b", "a"])


def test_a_worker_that_shuts_down_returns_its_run_to_the_queue(operator):
    start(operator, **SMALL)
    run = worker.claim()
    worker.stopping.set()
    try:
        worker.Lease(run).execute()
    finally:
        worker.stopping.clear()
    assert list(Run.objects.values_list("state", "attempt")) == [("queued", 0)]


def test_a_result_is_stored_with_its_input_and_version_and_exports(operator, api):
    route = start(operator, name="<b>mine</b>", vary={"policy": ["stock", "adaptive"]}, **SMALL)
    assert (operator.get(route)["state"], operator("GET", f"{route}/export").status_code) == ("queued", 409)
    worker.work()
    viewer = api("viewer")
    found = viewer.get(route)
    assert (found["state"], found["progress"], bool(found["version"])) == ("done", 1, True)
    assert found["runs"][1]["scenario"]["cluster"]["model"]["hidden"]
    assert found["rows"][1]["figures"]["jct_s"]["mean"] == play(policy="adaptive", workload__agents=4).jct_s
    assert viewer("GET", f"{route}/export?format=csv").content.count(b"\n") == 3
    assert b"<h1>&lt;b&gt;mine" in viewer("GET", f"{route}/export?format=html").content
    assert [viewer(*each).status_code for each in [("POST", "simulations", SMALL), ("DELETE", route)]] == [
        403,
        403,
    ]
    assert [operator(method, route).status_code for method in ("DELETE", "GET")] == [204, 404]


def test_an_uploaded_trace_is_played_and_a_bad_one_named(operator):
    upload = operator(
        "POST", "traces?name=mine.csv.gz", gzip.compress(f"{TURNS}a,900,5,0,\nb,800,5,64,\n".encode())
    )
    route = start(operator, scenario="paper-27b", trace=upload.json()["id"])
    worker.work()
    assert operator.get(route)["runs"][0]["outcome"]["result"]["tokens"]["input"] == 1700
    for body, message in [
        (f"{TURNS}a,x,5,0,\n".encode(), "mine, line 2: input_tokens"),
        (gzip.compress(b"\n" * 10_000_000, 1) * 27, "mine, unzipped, is over 256 MiB"),
    ]:
        assert message in operator("POST", "traces?name=mine", body).json()["detail"]


@pytest.mark.parametrize(
    ("question", "message"),
    [
        ({"set": {"workload": {"preset": None, "trace": "/etc/hostname"}}}, "only the command line opens"),
        ({"vary": {"workload": [{"preset": None, "trace": "/etc/hostname"}]}}, "the trace cannot be varied"),
        ({"set": {"workload.classes": [ROLLOUTS, PEOPLE]}}, "only the command line opens"),
        ({"vary": {"workload.classes": [[ROLLOUTS], [ROLLOUTS, PEOPLE]]}}, "the trace cannot be varied"),
        (
            {"set": {"workload.classes": [ROLLOUTS | {"name": name, "agents": 40_000} for name in "ab"]}},
            "the most is 10,000,000",
        ),
        ({"plan": {"gpus": 16}, "advise": {}}, "only one of plan, advise and cache"),
        ({"advise": {}, "seeds": 2}, "the advice takes no vary"),
        ({"set": {"cluster.model": "/etc/hostname"}}, "is not one of the models"),
        ({"set": {"workload.agents": 1_000_000}}, "the most is 10,000,000"),
        ({"set": {"workload.agents": 50_000}, "seeds": 32}, "requests in all"),
        ({"plan": {}}, "give gpus"),
        ({"cluster": "c"}, "either scenario or cluster"),
    ],
)
def test_paths_and_oversized_questions_are_refused(operator, question, message):
    response = operator("POST", "simulations", {"scenario": "paper-27b"} | question)
    assert (response.status_code, message in response.json()["detail"]) == (422, True), response.content


def test_an_upload_goes_to_the_class_that_plays_a_trace_and_no_named_path_is_opened(operator, write):
    named = write("named.csv", f"{TURNS}a,7777,5,0,\n")
    upload = operator("POST", f"traces?name={named}", f"{TURNS}a,900,5,0,\nb,800,5,64,\n".encode()).json()
    classes = [ROLLOUTS, PEOPLE | {"trace": str(named)}]
    request = {
        "scenario": {"preset": "h200-colocated", "workload": {"classes": classes}},
        "trace": upload["id"],
    }
    route = start(operator, vary={"workload.classes.rollouts": ["none", {}]}, **request)
    worker.work()
    found = operator.get(route)
    assert [list(row["classes"]) for row in found["rows"]] == [["people"], ["rollouts", "people"]]
    for run in found["runs"]:
        assert run["outcome"]["result"]["classes"]["people"]["tokens"]["input"] == 1700
    assert "classes.people.ttft_mean_s" in operator("GET", f"{route}/export?format=csv").text
    assert "Class people: priority 1" in operator("GET", f"{route}/export?format=html").text

    for change, message in [
        ({"set": {"workload.classes.people": "none"}}, "none of the workload's classes plays one"),
        ({"set": {"workload.classes": [PEOPLE, PEOPLE | {"name": "b"}]}}, "people and b each play a trace"),
        ({"vary": {"workload.classes.people.trace": [str(write("other.csv", TURNS))]}}, "cannot be varied"),
    ]:
        response = operator("POST", "simulations", request | change)
        assert (response.status_code, message in response.json()["detail"]) == (422, True), response.content


def test_a_worker_opens_no_trace_but_an_upload(operator, write):
    route = start(operator, **SMALL)
    run = Run.objects.get()
    run.scenario["workload"] = {"classes": [PEOPLE | {"trace": str(write("t.csv", f"{TURNS}a,900,5,0,\n"))}]}
    run.save()
    worker.work()
    assert operator.get(route)["errors"] == ["the run names a trace, but none was uploaded for it"]


def test_the_default_policy_follows_each_points_cluster_on_a_server(operator):
    route = start(operator, vary={"cluster": ["paper-27b", "h200-colocated"]}, **SMALL)
    worker.work()
    assert [run["outcome"]["result"]["policy"] for run in operator.get(route)["runs"]] == [
        "dualpath",
        "stock",
    ]


def test_a_released_result_stands_beside_a_colocated_one(operator):
    released = restore(json.loads((STORED / "capacity.json").read_text()))
    new = start(operator, scenario="h200-colocated", set={"workload.classes": [ROLLOUTS]})
    worker.work()
    ids = [route.removeprefix("simulations/") for route in (released, new)]
    page = str(comparison.layout(COMMAND_LINE, {"id": ids}))
    for text in "16 colocated", "128 H200", "KV read by prefill", "Class rollouts":
        assert text in page


def test_cancelling_keeps_what_has_finished(operator):
    route = start(operator, seeds=3, **SMALL)
    worker.Lease(worker.claim()).execute()
    under_way = worker.claim()
    assert operator("POST", f"{route}/cancel").json()["state"] == "cancelled"
    worker.Lease(under_way).execute()
    assert [run["state"] for run in operator.get(route)["runs"]] == ["done", "cancelled", "cancelled"]


def test_a_worker_that_was_taken_for_dead_cannot_finish_the_run(operator):
    route = start(operator, **SMALL)
    frozen = worker.claim()
    assert worker.claim() is None
    Run.objects.update(lease_until=0)
    successor = worker.claim()
    worker.Lease(frozen).execute()
    assert operator.get(route)["state"] == "running"
    worker.Lease(successor).execute()
    assert operator.get(route)["runs"][0]["attempts"] == 2


def test_a_run_that_keeps_killing_its_worker_fails(operator):
    route = start(operator, **SMALL)
    while worker.claim():
        Run.objects.update(lease_until=0)
    assert operator.get(route)["errors"] == [
        "the run's worker died 3 times, perhaps because it ran out of memory"
    ]


def test_the_planner_answers_through_the_api(operator):
    route = start(operator, scenario="paper-660b", plan={"gpus": 32})
    worker.work()
    assert operator.get(route)["answer"]["best"]["gpus"] == 32
    assert b"prefill_tp" in operator("GET", f"{route}/export?format=csv").content
