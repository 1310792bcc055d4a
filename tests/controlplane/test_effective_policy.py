"""The twin of a real cluster simulates what that cluster really does, not its stored policy."""

from datetime import UTC, datetime

import pytest
from django.utils import timezone

from controlplane.access.actors import COMMAND_LINE
from controlplane.clusters import services as clusters
from controlplane.predictions import drift
from controlplane.telemetry.services import status_of
from dashboard.cluster import next_step
from tests.twin.test_dispatcher import fleet

STEP_S = 5
ENGINE = {
    "waiting": 0,
    "running": 1,
    "requests_per_s": 0.25,
    "prompt_tokens_per_s": 5000,
    "generated_tokens_per_s": 25,
    "hit_tokens_per_s": {"storage": 4500},
}
INSTANCES = [
    {"name": name, "role": role, "engines": [ENGINE | {"rank": rank} for rank in range(8)]}
    for name, role in [("p0", "prefill"), ("p1", "prefill"), ("d0", "decode"), ("d1", "decode")]
]


@pytest.fixture
def cluster(db):
    return clusters.create(COMMAND_LINE, fleet())


@pytest.fixture
def run(agent, clock, monkeypatch):
    """Return a function that reports steady traffic for so many seconds, with or without a gateway."""
    monkeypatch.setattr(timezone, "now", lambda: datetime.fromtimestamp(clock.now, UTC))
    host = agent()
    gateway = agent("gateway", follows_plans=True)
    clock.tick(2000)

    def run(seconds, steered, received=1e9):
        for _ in range(seconds // STEP_S):
            clock.now += STEP_S
            host.report(clock.now, received, STEP_S, instances=INSTANCES)
            if steered:
                gateway.report(clock.now, interval_s=STEP_S, nodes=[])
            clock.tick(0)

    return run


def install_connector(operator):
    document = operator.get("clusters/c")
    document["instances"] = [each | {"connector": "dualpath"} for each in document["instances"]]
    assert operator("PUT", "clusters/c", document).status_code == 200


def test_a_cluster_that_nothing_steers_is_simulated_as_stock(operator, run, cluster):
    run(130, steered=False)
    drift.refresh(cluster)
    now = operator.get("clusters/c/scenario")
    [past] = operator.get("clusters/c/observations")["items"]
    assert now["scenario"]["policy"]["preset"] == past["scenario"]["policy"]["preset"] == "stock"
    for found in now, past, operator.get("clusters/c/drift")["items"][0], operator.get("clusters/c/scaling"):
        assert any("the policy is stock" in line for line in found["assumptions"])


def test_a_rehearsal_shows_no_gain_from_a_path_that_the_engines_lack(operator, run):
    run(60, steered=True)
    found = operator("PUT", "clusters/c/policy?dry_run=true", {"preset": "adaptive"}).json()
    for when in "before", "after":
        assert found[when]["path_split"]["prefill"] == 1
    assert any(each.startswith("second_path is off") and "connector" in each for each in found["limits"])
    install_connector(operator)
    found = operator("PUT", "clusters/c/policy?dry_run=true", {"preset": "adaptive"}).json()
    assert found["after"]["path_split"]["prefill"] < 1


def test_calibration_takes_each_stretch_under_what_was_in_force_then(operator, run):
    def second_path_and_loading():
        policies = [each["scenario"]["policy"] for each in operator.get("clusters/c/observations")["items"]]
        return {(each.get("second_path", True), each.get("loading", "layerwise")) for each in policies}

    run(180, steered=True)
    install_connector(operator)
    run(20, steered=True)
    assert second_path_and_loading() == {(False, "background")}
    run(120, steered=True)
    assert second_path_and_loading() == {(False, "background"), (True, "layerwise")}


def test_drift_leaves_out_a_stretch_in_which_the_gateway_arrived(run, cluster):
    run(100, steered=False)
    run(60, steered=True)
    drift.refresh(cluster)
    assert not cluster.predictions.exists()


def test_the_connector_is_stored_exported_and_planned_for(operator, run):
    operator("PUT", "clusters/c/policy", {"preset": "adaptive"})
    run(5, steered=True)
    assert operator.get("clusters/c/plan")["switches"]["read_ahead_s"] is None
    install_connector(operator)
    run(5, steered=True)
    switches = operator.get("clusters/c/plan")["switches"]
    assert [switches[key] for key in ("second_path", "split_reads", "read_ahead_s")] == [True, True, 0.5]
    assert switches["keep_in"] == "dram"
    [exported] = operator.get("export")["clusters"]
    assert {each["connector"] for each in exported["instances"]} == {"dualpath"}


def test_the_dashboard_says_what_its_remedy_takes(operator, run, cluster):
    def link():
        cluster.refresh_from_db()
        return next_step.link_props(status_of(cluster), cluster, cluster.policies.latest().number)["children"]

    run(15, steered=False, received=4.8e10)
    assert link() == "Try dualpath in the twin (needs vLLM with a working DualPath connector)"
    install_connector(operator)
    assert link() == "Try dualpath in the twin (needs the gateway)"
    run(5, steered=True, received=4.8e10)
    assert link() == "Try adaptive in the twin"
    assert operator("PUT", "clusters/c/policy", {"preset": "adaptive"}).status_code == 200
    assert link() == "Try a change in the twin"


def test_the_remedy_is_not_worked_out_again_for_each_push(run, cluster, django_assert_num_queries):
    run(15, steered=False, received=4.8e10)
    first_link = next_step.link_props(status_of(cluster), cluster, 1)
    assert first_link["children"].startswith("Try dualpath")
    run(1, steered=False, received=4.8e10)
    next_status = status_of(cluster)
    with django_assert_num_queries(0):
        assert next_step.link_props(next_status, cluster, 1) == first_link
