import json

import pytest

from controlplane.access.actors import COMMAND_LINE
from controlplane.clusters.models import Cluster
from controlplane.whatif import services, uploads, worker
from controlplane.whatif.models import Run, Simulation
from dashboard.starting_point.reading import read_form
from dashboard.starting_point.sources import first_source
from dashboard.starting_point.trace_file import trace_state
from tests.controlplane.test_simulations import SMALL, STORED, restore, start
from tests.support import TURNS
from twin.errors import InputError
from twin.specs.simulation_request import SimulationRequest
from twin.specs.workload import Workload

pytestmark = pytest.mark.django_db(transaction=True)


def scenarios_of(route):
    runs = Run.objects.filter(simulation=route.removeprefix("simulations/")).order_by("number")
    return [(run.settings, run.scenario) for run in runs]


def test_a_start_that_is_repeated_with_its_key_makes_one_simulation(api, operator):
    def started(client, request, key):
        return client("POST", "simulations", request, Idempotency_Key=key).json()["id"]

    first = started(operator, SMALL, "k")
    assert started(operator, SMALL, "k") == first
    others = [
        started(operator, SMALL, "another"),
        started(operator, SMALL | {"seeds": 2}, "k"),
        started(api("operator"), SMALL, "k"),
    ]
    assert len({first, *others}) == Simulation.objects.count() == 4


def test_a_request_with_no_name_is_titled_by_what_it_asks(operator):
    assert operator.get(start(operator, **SMALL))["name"] == "paper-27b with agents=4"


def test_a_cluster_with_no_traffic_is_no_default_but_plays_a_trace(operator, cluster):
    Cluster.objects.update(workload=None)
    assert first_source(COMMAND_LINE, {}) == "scenario h200-colocated"
    with pytest.raises(InputError, match=r"no recent traffic.*Upload a trace, or start from a preset"):
        read_form(COMMAND_LINE, {"source": "cluster c"})
    assert "no recent traffic" in operator("POST", "simulations", {"cluster": "c"}).json()["detail"]

    trace = uploads.store(COMMAND_LINE, "mine.csv", f"{TURNS}a,900,5,0,\n".encode())
    point = read_form(COMMAND_LINE, {"source": "cluster c", "trace": trace_state(trace)})
    assert point.scenario.workload == Workload(trace="mine.csv")
    [(_, scenario)] = scenarios_of(start(operator, cluster="c", trace=trace.id))
    assert (scenario["workload"]["trace"], scenario["cluster"]["decode"]["nodes"]) == ("mine.csv", 2)


def test_two_starts_at_the_same_moment_make_one_simulation(monkeypatch):
    request = SimulationRequest(**SMALL)
    resolve_request = services.resolve_request
    overtaking = []

    def resolve_while_another_starts(*arguments):
        monkeypatch.undo()
        overtaking.append(services.start(COMMAND_LINE, request, once="k"))
        return resolve_request(*arguments)

    monkeypatch.setattr(services, "resolve_request", resolve_while_another_starts)
    assert [services.start(COMMAND_LINE, request, once="k")] == overtaking
    assert Simulation.objects.count() == 1


def test_a_request_is_given_back_as_it_was_asked_or_rebuilt_for_the_same_runs(operator):
    trace = uploads.store(COMMAND_LINE, "mine.csv", f"{TURNS}a,900,5,0,\n".encode())
    asked = {
        "scenario": "paper-27b",
        "trace": trace.id,
        "set": {"workload.max_think_s": 7, "slo.ttft_s": 3},
        "vary": {"policy": ["stock", "dualpath"], "seed": [1, 2]},
        "faults": [{"kind": "flush", "at_s": 1}],
    }
    route = start(operator, **asked)
    given_back = operator.get(f"{route}/request")
    assert (given_back, list(given_back["vary"])) == (asked, ["policy", "seed"])

    Simulation.objects.update(request="")
    assert scenarios_of(start(operator, **operator.get(f"{route}/request"))) == scenarios_of(route)


@pytest.mark.parametrize("name", ["sweep", "capacity", "plan"])
def test_a_simulation_that_the_release_stored_can_be_run_again(operator, name):
    route = restore(json.loads((STORED / f"{name}.json").read_text()))
    again = start(operator, **operator.get(f"{route}/request"))
    for (old_settings, old), (new_settings, new) in zip(
        scenarios_of(route), scenarios_of(again), strict=True
    ):
        assert new_settings == old_settings
        assert (new["seed"], new["workload"]["agents"]) == (old["seed"], old["workload"]["agents"])


TOO_SMALL = {"scenario": "paper-660b", "set": {"workload.agents": 2, "cluster.decode.ep": 1}}


@pytest.mark.parametrize("question", [{}, {"advise": {}}])
def test_a_layout_that_does_not_fit_is_refused_at_the_start(operator, question):
    response = operator("POST", "simulations", TOO_SMALL | question)
    assert (response.status_code, "HBM" in response.json()["detail"]) == (422, True), response.content
    assert not Simulation.objects.exists()


def test_a_whatif_has_failed_only_if_none_of_its_runs_gave_figures(operator):
    sweep = start(
        operator, scenario="paper-660b", set={"workload.agents": 2}, vary={"cluster.decode.ep": [1, 32]}
    )
    # That this trace's prompt fits no engine shows only once a worker has read it.
    trace = uploads.store(COMMAND_LINE, "long.csv", f"{TURNS}a,99000000,5,0,\n".encode())
    hopeless = start(operator, scenario="paper-27b", trace=trace.id, seeds=2)
    worker.work()
    assert [each["state"] for each in operator.get("simulations")["items"]] == ["failed", "done"]
    assert [bool(row["refused"]) for row in operator.get(sweep)["rows"]] == [True, False]
    found = operator.get(hopeless)
    [error] = found["errors"]
    assert (found["run_counts"]["failed"], "every request is rejected: too long" in error) == (2, True)

    # A rate cannot pace a trace that has timestamps, so here each run is refused as a whole.
    stamped = uploads.store(
        COMMAND_LINE, "t.jsonl", b'{"timestamp": 0, "input_length": 9, "output_length": 1}'
    )
    refused = start(operator, scenario="paper-27b", trace=stamped.id, set={"workload.rate": 2})
    worker.work()
    found = operator.get(refused)
    assert (found["state"], found["errors"]) == ("failed", [found["rows"][0]["refused"]])


def test_a_title_names_a_simulation_but_stays_out_of_its_request():
    started = services.start(COMMAND_LINE, SimulationRequest(**SMALL), title="Four agents")
    assert (started.name, services.read_request(COMMAND_LINE, started.id).name) == ("Four agents", "")
