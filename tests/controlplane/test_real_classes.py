"""A gateway steers a real colocated or mixed cluster, whose classes have no source of traffic."""

import pytest

from controlplane.access.actors import COMMAND_LINE, Actor
from controlplane.clusters import services as clusters
from controlplane.telemetry.services import status_of
from dashboard.pages import fleet, overview, policy, scheduler, topology
from tests.controlplane.test_colocated import COLOCATED, ENGINE, POOL, apply
from twin.control.guards import SloMetrics, find_regression
from twin.specs.definition import ClusterDefinition
from twin.specs.workload import Slo
from twin.telemetry.histograms import histogram_of

CLASSES = {"classes": [{"name": "people", "priority": 1, "slo": {"ttft_s": 2}}, {"name": "batch"}]}
MIXED = COLOCATED | {"prefill": POOL, "decode": POOL, "storage": {}}
UNSTREAMED = {"people": {"requests_per_s": 2}, "batch": {"requests_per_s": 3}}


@pytest.fixture
def cluster(db):
    definition = {"name": "c", "cluster": COLOCATED, "workload": CLASSES}
    return clusters.create(COMMAND_LINE, ClusterDefinition.model_validate(definition))


@pytest.fixture
def run(agent, clock):
    """Return a function that reports a gateway's unstreamed requests, and the engine that serves them."""
    host = agent()
    gateway = agent("gateway", follows_plans=True, kind="gateway")

    def run(seconds, first_token_s=0.5):
        engine = ENGINE | {"first_token": histogram_of([first_token_s])}
        for _ in range(seconds // 5):
            clock.now += 5
            host.report(clock.now, interval_s=5, nodes=[], instances=[{"name": "c0", "engines": [engine]}])
            asked = {"colocated": 1e9}
            gateway.report(clock.now, interval_s=5, nodes=[], classes=UNSTREAMED, asked_bytes_per_s=asked)
            clock.tick(0)

    return run


def test_classes_with_no_source_are_exported_as_they_were_declared(operator, cluster):
    exported = operator.get("export")
    assert exported["clusters"][0]["workload"]["classes"][1] == {"name": "batch", "priority": 0, "slo": None}
    assert operator("POST", "apply", exported).json()["clusters"][0]["outcome"] == "unchanged"


def test_what_must_be_played_needs_a_source_for_each_class(operator, cluster):
    simulated = {"name": "s", "simulated": True, "cluster": COLOCATED, "workload": CLASSES}
    what_if = {"scenario": {"cluster": COLOCATED, "workload": CLASSES}}
    for route, body in ("clusters", simulated), ("simulations", what_if):
        assert "so that people can be simulated" in operator("POST", route, body).json()["detail"]
    assert "no recent traffic" in operator("GET", "clusters/c/scenario").json()["detail"]
    with_agents = {"name": "r", "workload": {"classes": [{"name": "people", "agents": 9}]}}
    assert "agents has no effect" in operator("POST", "clusters", with_agents).json()["detail"]


@pytest.mark.parametrize("spec", [COLOCATED, MIXED], ids=["colocated", "mixed"])
def test_a_cluster_that_a_gateway_follows_is_planned_for_and_shown_as_steered(operator, run, spec):
    apply(operator, cluster=spec, workload=CLASSES)
    run(15)
    status = operator.get("clusters/c/status")
    assert (status["mode"], status["asked_bytes_per_s"]["colocated"]) == ("steered", 1e9)
    assert "gateway" in operator.get("clusters/c/plan")["followers"]
    assert operator.get("clusters/c/placement?input_tokens=10")["engines"].keys() == {"colocated"}
    assert not any("No gateway" in line for line in operator.get("clusters/c/scenario")["assumptions"])
    for page in overview, topology, scheduler, policy:
        assert page.layout(Actor("someone", "viewer"), {}, "c")


def test_the_twin_gives_a_class_with_no_latency_the_engines_own(operator, run):
    run(15)
    people = operator.get("clusters/c/status")["classes"]["people"]
    assert (people["ttft_s"], people["tpot_s"], people["within_slo"]) == (None, None, None)
    found = operator.get("clusters/c/scenario")
    people, _ = found["scenario"]["workload"]["classes"]
    assert (people["priority"], people["slo"]["ttft_s"], people["tool_s"]) == (1, 2, 10)
    assert people["agents"] == 2 * (10 + 0.5 + 200 * 0.02)
    assert "500 ms" in str(fleet.layout(COMMAND_LINE, {}))


def test_the_engines_ttft_raises_an_alert_and_trips_a_guard_if_no_class_has_one(operator, run, cluster):
    run(15)
    before = SloMetrics.of(status_of(cluster), Slo())
    run(80, first_token_s=9)
    summaries = [alert["summary"] for alert in operator.get("alerts")["items"]]
    assert any("TTFT at the engines" in summary for summary in summaries)
    assert "TTFT went from" in find_regression(before, SloMetrics.of(status_of(cluster), Slo()), Slo())
