"""A row of a result becomes the files that deploy it, or a cluster."""

import asyncio
import gzip
import random
from io import BytesIO
from zipfile import ZipFile

import pytest
from django.test import AsyncRequestFactory

import twin
from controlplane.access.actors import COMMAND_LINE
from controlplane.clusters import rows
from controlplane.clusters import services as clusters
from controlplane.rest import streamed_download
from controlplane.whatif import services, uploads, worker
from controlplane.whatif.zip_stream import zipped
from tests.controlplane.test_simulations import SMALL, start
from tests.controlplane.test_uploads import browser
from tests.support import TURNS, scenario_of
from twin.analysis import endless_workload as endless
from twin.analysis.run_size import with_each_part

pytestmark = pytest.mark.django_db(transaction=True)
PACE = {"workload.requests_per_s": 20, "workload.duration_s": 30}


def trace_bytes():
    rng = random.Random(0)
    turns = [
        f"{agent},{4000 + 500 * turn},{rng.randint(20, 200)},{3000 + 500 * turn},{rng.randint(1, 9)}\n"
        for agent in range(40)
        for turn in range(10)
    ]
    return gzip.compress((TURNS + "".join(turns)).encode(), mtime=0)


def finished_sweep(operator, trace_name="turns.csv.gz"):
    trace = uploads.store(COMMAND_LINE, trace_name, trace_bytes())
    vary = {"cluster.decode.nodes": [1, 2]}
    route = start(operator, scenario="paper-27b", trace=trace.id, set=PACE | {"slo.ttft_s": 3}, vary=vary)
    assert operator("GET", f"{route}/choices/0/deployment").status_code == 409
    worker.work()
    return route


def served_per_s(scenario):
    steady = with_each_part(scenario, lambda part: {"duration_s": 120})
    return twin.simulate(steady).steady.requests_per_s


@pytest.mark.parametrize(
    ("trace_name", "file_name"), [("../my turns.csv.gz", "my-turns.csv.gz"), ("Scenario.yaml", "trace")]
)
def test_the_unzipped_scenario_reproduces_its_row(operator, tmp_path, trace_name, file_name):
    route = finished_sweep(operator, trace_name)
    download = browser("viewer").get(f"/{route}/choices/1/deployment", headers={"Accept-Encoding": "gzip"})
    ZipFile(BytesIO(download.getvalue())).extractall(tmp_path)
    assert (tmp_path / file_name).read_bytes() == trace_bytes()

    again = twin.simulate(twin.load_scenario(tmp_path / "scenario.yaml"))
    promised = [run["outcome"]["result"]["ttft_s"] for run in operator.get(route)["runs"]]
    assert [again.ttft_s.model_dump() == each for each in promised] == [False, True]
    assert operator("GET", f"{route}/choices/2/deployment").status_code == 404
    assert browser(None).get(f"/{route}/choices/1/deployment").status_code == 302


def test_a_plans_row_downloads_with_the_trace_that_it_was_planned_on(operator, tmp_path):
    trace = uploads.store(COMMAND_LINE, "turns.csv.gz", trace_bytes())
    goal = {"gpus": 8, "pools": ["colocated"]}
    route = start(operator, scenario="paper-qwen32b", trace=trace.id, plan=goal)
    worker.work()
    row = services.read_result(COMMAND_LINE, operator.get(route)["id"]).answer.shortlist[0]
    assert row.scenario["workload"]["trace"] == "turns.csv.gz"

    ZipFile(BytesIO(operator("GET", f"{route}/choices/0/deployment").getvalue())).extractall(tmp_path)
    again = twin.simulate(twin.load_scenario(tmp_path / "scenario.yaml"))
    assert again.steady.ttft_s.mean == pytest.approx(row.ttft_s)


def test_a_zip_is_sent_before_its_last_piece_has_been_read():
    pieces_read = []

    def pieces():
        for number in range(3):
            pieces_read.append(number)
            yield random.Random(number).randbytes(100_000)

    async def first_piece():
        response = streamed_download(AsyncRequestFactory().get("/"), "a.zip", zipped({"a": pieces()}))
        return await anext(aiter(response))

    assert asyncio.run(first_piece()).startswith(b"PK")
    assert pieces_read == [0]


def test_a_choice_becomes_a_simulated_cluster_at_its_request_rate(operator, api):
    route = f"{finished_sweep(operator)}/choices/1/cluster"
    assert api("viewer")("POST", route, {"name": "new"}).status_code == 403
    created = operator("POST", route, {"name": "new"})
    assert created.status_code == 201, created.content
    assert "cannot replay a trace" in created.json()["notes"][0]
    assert operator("POST", route, {"name": "new"}).status_code == 409

    definition = rows.definition(clusters.get(COMMAND_LINE, "new"))
    assert (definition.simulated, definition.cluster.decode.nodes, definition.slo.ttft_s) == (True, 2, 3)
    live = scenario_of().model_copy(update={"cluster": definition.cluster, "workload": definition.workload})
    assert served_per_s(live) == pytest.approx(20, rel=0.15)


def test_a_choice_becomes_a_cluster_that_waits_for_real_engines(operator):
    route = start(operator, vary={"policy": ["dualpath", "stock"]}, **SMALL)
    worker.work()
    assert (
        operator("POST", f"{route}/choices/1/cluster", {"name": "r", "simulated": False}).status_code == 201
    )
    assert operator.get("clusters/r")["simulated"] is False
    assert operator.get("clusters/r/policy")["preset"] == "stock"

    assert operator("POST", f"{route}/choices/0/cluster", {"name": "s"}).status_code == 201
    assert operator.get("clusters/s")["workload"]["agents"] == 4


def test_pauses_are_cut_where_a_rate_needs_more_agents_than_a_simulated_cluster_has(monkeypatch):
    monkeypatch.setattr(endless, "MAX_SIMULATED_AGENTS", 100)
    monkeypatch.setattr(endless, "TRIAL_REQUESTS", 500)
    paced = {"preset": "agent-32k", "tool_s": 60, "requests_per_s": 3, "duration_s": 60}
    classes = [paced | {"name": "a", "priority": 1}, paced | {"name": "b"}]
    scenario = scenario_of(workload__classes=classes)
    workload, notes = endless.endless_workload(scenario)
    assert [(each.name, each.priority) for each in workload.classes] == [("a", 1), ("b", 0)]
    assert 95 <= sum(each.agents for each in workload.classes) <= 100
    assert "mean pause is cut" in notes[-1]
    assert served_per_s(scenario.model_copy(update={"workload": workload})) == pytest.approx(6, rel=0.15)


def test_histograms_that_are_more_work_than_their_trace_load_the_cluster_as_it_does(monkeypatch, write):
    """Long prompts add little here, and one is too long for any engine."""
    monkeypatch.setattr(endless, "TRIAL_REQUESTS", 1000)
    prompts = [(200_000, 199_900)] * 5 + [(10_000, 0)] * 45
    turns = [
        f"{agent},{tokens},50,{hit},5\n" for agent, (tokens, hit) in enumerate(prompts) for _ in range(20)
    ]
    trace = write("t.csv", TURNS + "".join(turns) + "long,9000000,50,8999000,5\n")
    scenario = scenario_of(
        "h200-colocated", trace=trace, workload__requests_per_s=2, workload__duration_s=500
    )
    workload, notes = endless.endless_workload(scenario)
    assert workload.longest_tokens < 300_000
    assert "times the work of the trace's" in notes[1]

    live = with_each_part(
        scenario.model_copy(update={"workload": workload}), lambda part: {"duration_s": 2000}
    )
    spare = [twin.simulate(each).headroom.load_ratio for each in (live, scenario)]
    assert spare[0] == pytest.approx(spare[1], rel=0.35)
