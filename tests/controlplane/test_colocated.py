"""A real colocated cluster, which agents watch and nothing steers."""

import pytest
from django.test import Client

from controlplane.access.actors import COMMAND_LINE
from controlplane.clusters import services as clusters
from twin.telemetry.histograms import histogram_of

POOL = {"nodes": 2, "hardware": "hgx-h200", "tp": 8}
COLOCATED = {"model": "qwen2.5-32b", "colocated": POOL, "storage": "none"}
PEOPLE = {"name": "people", "priority": 1, "preset": "agent-32k", "slo": {"ttft_s": 2}}
ENGINE = {
    "waiting": 3,
    "running": 40,
    "kv_usage": 0.95,
    "preemptions_per_s": 0.25,
    "requests_per_s": 5,
    "prompt_tokens_per_s": 50_000,
    "hit_tokens_per_s": {"hbm": 48_000},
    "generated_tokens_per_s": 1000,
    "first_token": histogram_of([0.5]),
    "tpot": histogram_of([0.02]),
}
PROPOSED_NIC = {"name": "eth0", "role": "storage", "proposed": True, "up": False, "rx_bytes_per_s": 0}


@pytest.fixture
def cluster(db):
    return clusters.get_or_create(COMMAND_LINE, "c")


@pytest.fixture
def run(agent, clock):
    """Return a function that reports a host with no role for some seconds."""
    host = agent()

    def run(seconds, node="host", **more):
        parts = {
            "nodes": [{"name": node, "nics": [PROPOSED_NIC]}],
            "instances": [{"name": "e", "engines": [ENGINE]}],
        }
        for _ in range(seconds // 5):
            clock.now += 5
            host.report(clock.now, interval_s=5, **parts, **more)
            clock.tick(0)

    return run


def apply(operator, name="c", **entry):
    response = operator("POST", "apply", {"version": 1, "clusters": [{"name": name, **entry}]})
    assert response.status_code == 200, response.content


def test_a_watched_cluster_is_diagnosed_and_told_what_a_prediction_needs(operator, run):
    run(15)
    status = operator.get("clusters/c/status")
    assert status["shape"] == {"roles": ["colocated"], "has_store": False}
    assert (status["waiting"]["colocated"], status["diagnosis"]["cause"]) == (3, "colocated_hbm")
    assert operator.get("clusters/c/telemetry")["points"][-1]["kv_usage"]["colocated"] == 0.95
    note = operator.get("clusters/c/drift")["note"]
    assert "declare its model" in note
    assert note.endswith("colocated: {nodes: 2, hardware: hgx-h200, tp: 8}, storage: none}")
    assert operator("GET", "clusters/c/scenario").json()["detail"] == note


def test_metrics_have_the_colocated_pool_and_no_storage(operator, run):
    run(15)
    text = Client().get("/metrics", headers={"Authorization": f"Bearer {operator.token}"}).text
    assert 'twinpath_preemptions_per_second{basis="measured",cluster="c",side="colocated"} 0.25' in text
    assert 'twinpath_waiting_requests{basis="measured",cluster="c",side="colocated"} 3.0' in text
    assert "twinpath_read_bytes_per_second{" not in text


def test_the_first_policy_suits_the_pools(operator, cluster):
    apply(operator, "declared-at-once", cluster=COLOCATED)
    assert operator.get("clusters/declared-at-once/policy") == {"preset": "stock"}
    apply(operator, cluster=COLOCATED)
    assert operator.get("clusters/c/policy") == {"preset": "stock"}


def test_a_policy_that_someone_chose_outlasts_the_first_declaration(operator, cluster):
    operator("PUT", "clusters/c/policy", {"preset": "basic"})
    apply(operator, cluster=COLOCATED)
    assert operator.get("clusters/c/policy") == {"preset": "basic"}


def test_an_exported_manifest_changes_nothing(operator, cluster):
    apply(operator, cluster=COLOCATED, workload={"classes": [PEOPLE]})
    applied = operator("POST", "apply", operator.get("export")).json()
    assert [each["outcome"] for each in applied["clusters"]] == ["unchanged"]


def test_an_agent_with_no_role_on_a_declared_node_has_that_node_s_role(operator, run):
    apply(operator, cluster={"model": "qwen2.5-32b", "prefill": POOL, "decode": POOL})
    run(15, node="decode-1")
    status = operator.get("clusters/c/status")
    assert status["waiting"] == {"prefill": None, "decode": 3}
    assert operator.get("clusters/c/inventory")["nodes"][0]["role"] == "decode"


def test_a_class_is_in_the_status_and_the_history_with_its_own_slo(operator, run):
    apply(operator, cluster=COLOCATED, workload={"classes": [PEOPLE]})
    run(15, classes={"people": {"requests_per_s": 5, "ttft": histogram_of([3] * 25)}})
    for figures in operator.get("clusters/c/status"), operator.get("clusters/c/telemetry")["points"][-1]:
        people = figures["classes"]["people"]
        assert (people["requests_per_s"], people["ttft_s"]["mean"]) == pytest.approx((5, 3))
        assert (people["slo"]["ttft_s"], people["within_slo"]) == (2, False)


def test_no_alert_or_difference_is_about_storage(operator, run):
    apply(operator, cluster=COLOCATED)
    run(70, node="colocated-0")
    assert [alert["subject"] for alert in operator.get("alerts")["items"]] == ["colocated_hbm"]
    assert "storage" not in str(operator.get("clusters/c/inventory")["differences"])


def test_the_last_colocated_instance_cannot_be_drained(operator, cluster):
    apply(operator, cluster=COLOCATED)
    assert operator("POST", "clusters/c/nodes/colocated-0/drain").status_code == 200
    assert "no colocated instance" in operator("POST", "clusters/c/nodes/colocated-1/drain").json()["detail"]


@pytest.mark.parametrize("fault", [{"kind": "store"}, {"kind": "nic", "node": "colocated-0"}])
def test_a_fault_of_storage_is_refused_where_there_is_no_store(operator, fault):
    apply(operator, "sim", simulated=True, cluster=COLOCATED, workload={"preset": "agent-32k"})
    response = operator("POST", "clusters/sim/faults", fault | {"speed": 0.5})
    assert response.status_code == 422
    assert "storage: none" in response.json()["detail"]


def test_a_watched_cluster_is_simulated_as_stock_with_the_limits_that_it_states(operator, run):
    stated = {"preset": "stock", "batch_tokens": 2048, "cache_windows": False}
    apply(operator, cluster=COLOCATED, policy=stated | {"quota_s": 0.1})
    run(30)
    assert operator.get("clusters/c/scenario")["scenario"]["policy"] == stated
    operator("PUT", "clusters/c/policy", {"preset": "dualpath", "batch_tokens": 2048})
    assert operator.get("clusters/c/scenario")["scenario"]["policy"] == {"preset": "stock"}


def test_a_plan_a_placement_and_advice_need_no_storage_nic(operator, run):
    apply(operator, cluster=COLOCATED, policy={"preset": "stock", "steer": True})
    run(15, node="colocated-0")
    plan = operator.get("clusters/c/plan")
    assert (plan["avoid"], plan["read_bytes_per_s"]) == ([], {})
    assert list(operator.get("clusters/c/placement")["engines"]) == ["colocated"]
    advice = operator.get("clusters/c/scaling")
    assert (advice["prefill"], advice["colocated"]["needed"]) == (None, 2)
