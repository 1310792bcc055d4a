"""Guards watch changes to a simulated cluster, through the API and the tick."""

import pytest

from controlplane.access.actors import COMMAND_LINE
from controlplane.clusters import services as clusters
from controlplane.demo_clusters import DEMOS
from controlplane.policies.models import Guard
from controlplane.predictions import guard_forecasts
from controlplane.telemetry.services import status_of
from dashboard.cluster.policy_switch import props_by_id
from tests.controlplane.live_cluster import LiveCluster
from twin.specs.definition import ClusterDefinition
from twin.specs.fault import Fault

POOL = {"nodes": 2, "hardware": {"preset": "hgx-h200", "buffer_gb": 320}, "tp": 8}
SMALL = {
    "cluster": {"model": "qwen2.5-32b", "prefill": POOL, "decode": POOL},
    # DualPath serves this load within the SLO, and prefill's storage NICs alone cannot.
    "workload": {"preset": "agent-64k", "agents": 240, "tool_s": 10},
}
BUSY_DEMO = DEMOS["demo"] | {"workload": DEMOS["demo"]["workload"] | {"agents": 3600}}
BAD = {"preset": "prefill-only"}
HARMLESS = {"preset": "dualpath", "alpha_s": 4}


@pytest.fixture
def cluster(db, request):
    definition = {"name": "c", "simulated": True, **getattr(request, "param", SMALL)}
    return clusters.create(COMMAND_LINE, ClusterDefinition.model_validate(definition))


@pytest.fixture
def live(cluster, clock, monkeypatch):
    return LiveCluster(cluster, clock, monkeypatch, warm_up_s=90)


def change(operator, policy, guard_s):
    assert operator("PUT", f"clusters/c/policy?guard_s={guard_s}", policy).status_code == 200


def newest_guard(operator):
    revisions = operator.get("clusters/c/policy/revisions")["items"]
    return next(each["guard"] for each in revisions if each["guard"])


def overview(cluster):
    return props_by_id(cluster, cluster.policies.latest(), status_of(cluster))


@pytest.mark.parametrize("cluster", [BUSY_DEMO], indirect=True)
def test_a_cure_is_kept_while_the_backlog_of_an_incident_drains(operator, live):
    operator("PUT", "clusters/c/policy", BAD)
    live.run(40)
    assert operator.get("clusters/c/status")["ttft_s"]["mean"] > 10
    change(operator, {"preset": "dualpath"}, 60)
    live.run(20, step_s=1)
    live.run(45)
    assert newest_guard(operator)["outcome"] == "kept"
    assert "the mean TTFT is" in newest_guard(operator)["reason"]
    assert operator.get("clusters/c/policy") == {"preset": "dualpath"}


def test_the_overview_shows_a_guard_and_why_it_rolled_back(operator, live, cluster):
    assert overview(cluster)["guard-note"]["hidden"]
    change(operator, BAD, 120)
    watching = overview(cluster)
    assert "A guard is watching revision 2 until 20" in watching["guard-note"]["children"]
    assert "ends the guard" in watching["policy-adaptive"]["data-confirm"]
    live.run(60)
    note = overview(cluster)["guard-note"]["children"]
    assert "A guard rolled back" in note
    assert "the mean TTFT went from" in note
    operator("PUT", "clusters/c/policy", HARMLESS)
    assert overview(cluster)["guard-note"]["hidden"]


@pytest.mark.parametrize(("policy", "outcome", "run_s"), [(HARMLESS, "kept", 20), (BAD, "rolled back", 60)])
def test_the_shortest_guard_verifies_a_change(operator, live, policy, outcome, run_s):
    change(operator, policy, 15)
    live.run(20, step_s=1)
    live.run(run_s - 20)
    assert newest_guard(operator)["outcome"] == outcome


def test_a_guard_that_expires_in_an_outage_judges_what_the_agent_spooled(operator, live, clock):
    change(operator, BAD, 60)
    live.run(5)
    spooled = live.run_unheard(90)
    clock.tick(600)
    assert newest_guard(operator)["outcome"] == "watching"
    live.deliver(spooled)
    clock.tick(5)
    assert newest_guard(operator)["outcome"] == "rolled back"


def test_harm_in_an_outage_counts_even_if_the_load_has_since_gone(operator, live, clock, cluster):
    change(operator, BAD, 60)
    live.run(5)
    spooled = live.run_unheard(60)
    live.twin.resize(ClusterDefinition(name="c", **SMALL).workload.model_copy(update={"agents": 40}))
    live.deliver(spooled + live.run_unheard(150))
    clock.tick(0)
    assert newest_guard(operator)["outcome"] == "rolled back"


def test_a_guard_makes_up_for_time_that_it_did_not_see(operator, live):
    change(operator, HARMLESS, 60)
    live.run(20)
    live.run_unheard(100)
    live.run(20)
    assert newest_guard(operator)["outcome"] == "watching"
    live.run(30)
    guard = newest_guard(operator)
    assert guard["outcome"] == "kept"
    assert "nothing is known of another 100 s" in guard["reason"]


def test_a_guard_does_not_vouch_for_agents_that_stay_silent(operator, live, clock):
    change(operator, HARMLESS, 60)
    live.run(20)
    for _ in range(20):
        clock.tick(10)
    entry = operator.get("audit")["items"][0]
    assert (entry["action"], entry["after"]["outcome"]) == ("policy.guard", "unverified")
    assert "only 15 s of the guard's 60 s were reported" in entry["reason"]


def test_the_twin_clears_a_change_of_a_fault_that_began_during_the_watch(operator, live):
    change(operator, HARMLESS, 60)
    live.run(20)
    live.twin.faults.begin(0, Fault(kind="node", node="decode-0"))
    live.twin.faults.begin(1, Fault(kind="nic", node="prefill-0", speed=0.25))
    live.run(60)
    guard = newest_guard(operator)
    assert guard["outcome"] == "watching"
    assert "the engines that report fell from 4 to 3" in guard["finding"]
    guard_forecasts.refresh()
    live.run(10)
    guard = newest_guard(operator)
    assert guard["outcome"] == "kept"
    assert "the twin finds the old policy no better" in guard["reason"]


@pytest.mark.parametrize(("policy", "outcome"), [(HARMLESS, "kept"), (BAD, "rolled back")])
def test_a_guard_that_an_earlier_release_stored_is_judged(operator, live, cluster, clock, policy, outcome):
    operator("PUT", "clusters/c/policy", policy)
    baseline = {"ttft_s": 0.8, "tpot_s": 0.01, "requests_per_s": 18, "waiting": 10}
    revision = cluster.policies.latest()
    Guard.objects.create(revision=revision, baseline=baseline, since=clock.now, until=clock.now + 60)
    live.run(65)
    assert newest_guard(operator)["outcome"] == outcome


def test_a_change_of_nothing_adds_no_revision_and_ends_no_guard(operator, live):
    change(operator, HARMLESS, 120)
    audited = operator.get("audit")["items"]
    replies = [
        operator("PUT", "clusters/c/policy", HARMLESS | {"beta_s": 5}),
        operator("PUT", "clusters/c/policy?guard_s=30", HARMLESS),
        operator("POST", "clusters/c/policy/rollback", {"revision": 2}),
    ]
    assert [reply.headers["ETag"] for reply in replies] == ['"2"'] * 3
    assert operator("POST", "apply", operator.get("export")).status_code == 200
    live.run(10)
    assert operator.get("audit")["items"] == audited
    assert newest_guard(operator)["outcome"] == "watching"


def test_a_deleted_clusters_etag_changes_no_policy(operator, cluster):
    etag = operator("GET", "clusters/c/policy").headers["ETag"]
    operator("DELETE", "clusters/c")
    operator("POST", "clusters", {"name": "c", **SMALL})
    assert operator("PUT", "clusters/c/policy", BAD, If_Match=etag).status_code == 412
    etag = operator("GET", "clusters/c/policy").headers["ETag"]
    assert operator("PUT", "clusters/c/policy", BAD, If_Match=etag).status_code == 200


@pytest.mark.parametrize("cluster", [BUSY_DEMO], indirect=True)
def test_an_incident_that_was_passing_is_no_excuse_for_a_bad_change(operator, live):
    operator("PUT", "clusters/c/policy", BAD)
    live.run(80)
    operator("PUT", "clusters/c/policy", {"preset": "dualpath"})
    live.run(35)
    change(operator, BAD, 30)
    live.run(45)
    assert newest_guard(operator)["outcome"] == "rolled back"


@pytest.mark.parametrize("cluster", [BUSY_DEMO], indirect=True)
def test_a_good_change_is_not_blamed_for_a_store_that_slows_later(operator, live):
    change(operator, {"preset": "adaptive"}, 60)
    live.run(15)
    live.twin.faults.begin(0, Fault(kind="store", speed=0.2))
    for _ in range(6):
        live.run(10)
        guard_forecasts.refresh()
    assert operator.get("clusters/c/policy") == {"preset": "adaptive"}, newest_guard(operator)
