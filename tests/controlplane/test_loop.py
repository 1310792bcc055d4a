"""Rehearsals, guards, drift and scaling, on a simulated cluster whose clock the test moves."""

import pytest
from django.test import Client

from controlplane.access.actors import COMMAND_LINE
from controlplane.clusters import services as clusters
from controlplane.predictions import drift, tasks
from tests.controlplane.live_cluster import LiveCluster
from twin.specs.definition import ClusterDefinition
from twin.specs.fault import Fault


@pytest.fixture
def cluster(db):
    definition = {
        "name": "c",
        "simulated": True,
        "preset": "paper-27b",
        "workload": {"agents": 800, "tool_s": 10},
    }
    return clusters.create(COMMAND_LINE, ClusterDefinition.model_validate(definition))


@pytest.fixture
def live(cluster, clock, monkeypatch):
    """Return a running twin whose reads are 1.5 times what prefill's storage NIC carries."""
    return LiveCluster(cluster, clock, monkeypatch)


def test_a_dry_run_shows_before_and_after_and_changes_nothing(operator, live):
    found = operator("PUT", "clusters/c/policy?dry_run=true", {"preset": "prefill-only"}).json()
    assert found["before"]["ttft_s"]["mean"] == pytest.approx(found["measured"]["ttft_s"], rel=0.25)
    assert [found[when]["within_slo"] for when in ("before", "after")] == [True, False]
    assert found["after"]["path_split"]["decode"] == 0
    assert any("Little's law" in line for line in found["assumptions"])
    assert operator.get("clusters/c/policy") == {"preset": "dualpath"}


def test_a_guard_rolls_back_a_bad_change_and_keeps_a_good_one(operator, live):
    operator("PUT", "clusters/c/policy?guard_s=60", {"preset": "prefill-only"})
    live.run(60)
    entry = operator.get("audit")["items"][0]
    assert (entry["actor"], entry["action"], entry["after"]) == (
        "guard",
        "policy.rollback",
        {"preset": "dualpath"},
    )
    assert "mean TTFT went from" in entry["reason"]
    operator("PUT", "clusters/c/policy?guard_s=30", {"preset": "adaptive"})
    live.run(35)
    guards = [each["guard"] for each in operator.get("clusters/c/policy/revisions")["items"]]
    assert [each and each["outcome"] for each in guards] == ["kept", None, "rolled back", None]
    assert operator.get("clusters/c/status")["kept_bytes_per_s"] > 1e10


def test_a_guard_never_undoes_a_later_change_and_needs_latencies(operator, live, clock):
    operator("PUT", "clusters/c/policy?guard_s=60", {"preset": "adaptive"})
    operator("PUT", "clusters/c/policy", {"preset": "prefill-only"})
    live.run(40)
    assert operator.get("clusters/c/policy") == {"preset": "prefill-only"}
    clock.tick(100)
    assert "nothing to compare" in operator("PUT", "clusters/c/policy?guard_s=60", {}).json()["detail"]


def test_drift_is_shown_and_alerted_on(operator, live, cluster):
    drift.refresh(cluster)
    assert abs(operator.get("clusters/c/drift")["items"][0]["drift"]["tpot_s"]) < 0.1
    live.twin.instances["d0"].slowdown = 2
    for _ in range(4):
        live.run(60)
        drift.refresh(cluster)
    [alert] = [each for each in operator.get("alerts?state=firing")["items"] if each["kind"] == "drift"]
    assert "twinpath calibrate" in alert["summary"]
    assert len(operator.get("clusters/c/observations")["items"]) > 1


def test_a_cluster_that_cannot_be_predicted_costs_no_other_its_prediction(db, monkeypatch, caplog):
    for name in "abc":
        clusters.create(COMMAND_LINE, ClusterDefinition.model_validate({"name": name, "preset": "paper-27b"}))
    tried = []

    def refresh(cluster):
        tried.append(cluster.name)
        if cluster.name != "c":
            raise ZeroDivisionError

    monkeypatch.setattr(drift, "refresh", refresh)
    tasks.predict()
    assert sorted(tried) == ["a", "b", "c"]
    assert "The twin could not predict a." in caplog.text


def test_a_what_if_starts_from_the_cluster_as_it_is(operator, live):
    live.twin.faults.begin(0, Fault(kind="nic", node="decode-0", speed=0.5))
    live.run(20)
    found = operator.get("clusters/c/scenario")
    assert found["scenario"]["workload"]["agents"] == pytest.approx(800, rel=0.1)
    assert [(each["node"], each["speed"]) for each in found["scenario"]["faults"]] == [("decode-0", 0.5)]
    assert operator("POST", "simulations", {"cluster": "c"}).status_code == 202


def test_advice_is_a_gauge_and_is_applied_after_the_restart_time(operator, live, cluster):
    scaling = {"scaling": {"batch_ceiling": 10, "restart_s": 20}}
    operator("PUT", "clusters/c", operator.get("clusters/c") | scaling)
    live.run(40)
    text = Client().get("/metrics", headers={"Authorization": f"Bearer {operator.token}"}).text
    assert 'twinpath_instances_advised{basis="simulated",cluster="c",side="decode"} 2.0' in text
    assert operator("POST", "clusters/c/scaling/apply").json()["applying"]["nodes"]["decode"] == 2
    live.run(15)
    assert cluster.nodes.filter(role="decode").count() == 1
    live.run(10)
    assert cluster.nodes.filter(role="decode").count() == 2
