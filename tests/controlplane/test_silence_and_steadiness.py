"""What the twin makes of a real cluster whose agents fall silent, or whose load is steady only briefly."""

from datetime import UTC, datetime

import pytest
from django.utils import timezone

from controlplane.access.actors import COMMAND_LINE
from controlplane.clusters import services as clusters
from controlplane.clusters.models import Cluster
from controlplane.predictions import drift
from tests.controlplane.test_effective_policy import ENGINE
from tests.controlplane.test_page_failures import shown
from twin.specs.definition import ClusterDefinition

STEP_S = 5
ROLE_OF_INSTANCE = {"p0": "prefill", "p1": "prefill", "d0": "decode"}
NODE_OF_INSTANCE = {"p0": "prefill-0", "p1": "prefill-1", "d0": "decode-0"}


@pytest.fixture
def cluster(db):
    pools = {"prefill": {"nodes": 2}, "decode": {"nodes": 1}}
    return clusters.create(COMMAND_LINE, ClusterDefinition(name="c", preset="paper-27b", cluster=pools))


@pytest.fixture
def run(agent, clock, monkeypatch):
    """Return a function that has each node's agent report 2 requests a second, times `load`."""
    monkeypatch.setattr(timezone, "now", lambda: datetime.fromtimestamp(clock.now, UTC))
    agents = {instance: agent(node) for instance, node in NODE_OF_INSTANCE.items()}
    clock.tick(2000)

    def run(seconds, silent=(), load=1, seen_dead=()):
        rates = {
            key: load * value for key, value in ENGINE.items() if key.endswith("s_per_s") and "hit" not in key
        }
        engines = [ENGINE | rates | {"rank": rank, "hit_tokens_per_s": None} for rank in range(8)]
        dead = [{"name": name, "role": ROLE_OF_INSTANCE[name], "state": "stale"} for name in seen_dead]
        for _ in range(seconds // STEP_S):
            clock.now += STEP_S
            for name, role in ROLE_OF_INSTANCE.items():
                if name not in silent:
                    instances = [{"name": name, "role": role, "engines": engines}, *dead]
                    nodes = [{"name": NODE_OF_INSTANCE[name], "role": role}]
                    agents[name].report(clock.now, interval_s=STEP_S, nodes=nodes, instances=instances)
            clock.tick(0)

    return run


def says(found, words):
    return any(words in line for line in found["assumptions"])


@pytest.mark.parametrize("instance", ["p1", "d0"])
def test_a_silent_agent_is_no_lost_node_and_its_traffic_still_counts(operator, run, cluster, instance):
    run(120)
    before = operator.get("clusters/c/scenario")
    run(60, silent=[instance])
    after = operator.get("clusters/c/scenario")
    assert after["scenario"] == before["scenario"]
    assert after["measured"]["requests_per_s"] == pytest.approx(4)
    assert says(after, f"the agent {NODE_OF_INSTANCE[instance]} has stopped reporting")
    assert operator("PUT", "clusters/c/policy?dry_run=true", {"preset": "stock"}).status_code == 200
    drift.refresh(cluster)
    assert says(operator.get("clusters/c/drift")["items"][0], "has stopped reporting")


def test_with_a_whole_pool_unseen_earlier_traffic_is_used_and_drift_says_why_it_paused(
    operator, run, cluster
):
    run(120)
    drift.refresh(cluster)
    before = operator.get("clusters/c/scenario")
    run(130, silent=["d0"])
    after = operator.get("clusters/c/scenario")
    assert after["scenario"] == before["scenario"]
    assert says(after, "the workload is that of 130 s ago")

    drift.refresh(cluster)
    found = operator.get("clusters/c/drift")
    assert len(found["items"]) == 1
    assert "no predictions: the agent decode-0 has stopped reporting" in found["note"]
    assert "no predictions: the agent decode-0 has stopped reporting" in shown("/clusters/c")
    run(30)
    drift.refresh(cluster)
    assert operator.get("clusters/c/drift")["note"] is None
    assert "no predictions" not in shown("/clusters/c")


def test_a_node_is_lost_if_a_live_agent_sees_its_engines_dead_unless_that_leaves_no_instance(operator, run):
    run(60)
    run(30, silent=["p1"], seen_dead=["p1"])
    Cluster.objects.update(drained=["decode-0"])
    found = operator.get("clusters/c/scenario")
    assert [(each["kind"], each["node"]) for each in found["scenario"]["faults"]] == [("node", "prefill-1")]
    assert says(found, "Every decode instance has a node that is lost or drained")


def observed_rates(operator, since):
    response = operator("GET", f"clusters/c/observations?since={since}")
    return [each["measured"]["requests_per_s"] for each in response.json().get("items", [])]


def test_one_steady_minute_is_found_wherever_the_window_starts_and_ends(operator, run, clock):
    for load in 0.1, 0.3, 0.1, 8:
        run(20, load=load)
    run(65)
    run(20, load=8)
    for _ in range(12):
        clock.now += 11
        for hours in 0.1, 1, 72:
            assert observed_rates(operator, clock.now - hours * 3600) == [pytest.approx(4)]


def test_steady_minutes_of_days_ago_are_found_and_a_burst_is_not_taken_for_one(operator, run, clock):
    started_at = clock.now
    run(45, load=0.2)
    run(30, load=5)
    run(45, load=0.2)
    clock.now += 10
    assert observed_rates(operator, started_at) == []
    run(190)
    for later_s in 3500, 60, 100_000, 1000:
        clock.now += later_s
        assert observed_rates(operator, clock.now - 72 * 3600) in ([pytest.approx(4)], [pytest.approx(4)] * 2)
