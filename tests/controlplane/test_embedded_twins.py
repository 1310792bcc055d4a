"""`twinpath up` runs the simulated clusters that no user's agent runs."""

import pytest

from controlplane.cli.supervisor import MAX_EARLY_EXITS
from controlplane.cli.twins import BOOT_PREFIX, MAX_TWINS, EmbeddedTwins, clusters_to_run
from controlplane.clusters.models import Cluster
from controlplane.demo import create_missing_demos
from controlplane.tokens import services as tokens

STARTED_AT = 10_000


def simulate(operator, name):
    created = operator("POST", "clusters", {"name": name, "preset": "paper-27b", "simulated": True})
    assert created.status_code == 201
    return Cluster.objects.get(name=name)


def names_to_run(now=STARTED_AT, with_demos=True):
    return [cluster.name for cluster in clusters_to_run(now, STARTED_AT, with_demos)]


class RecordingSupervisor:
    def __init__(self):
        self.running = []

    def start(self, child):
        self.running.append(child)

    def stop(self, child):
        self.running = [each for each in self.running if each is not child]


def test_without_the_demo_only_a_users_simulated_clusters_run(operator, cluster):
    simulate(operator, "gb200")
    create_missing_demos()
    assert names_to_run() == ["gb200", "demo"]
    assert names_to_run(with_demos=False) == ["gb200"]


@pytest.mark.parametrize(
    ("theirs_s", "ours_s", "now_s", "runs"),
    [
        pytest.param(None, -5, 0, True, id="only ours ever ran"),
        pytest.param(50, 50.4, 51, False, id="theirs has just said hello"),
        pytest.param(50, None, 340, False, id="theirs may be restarting"),
        pytest.param(50, None, 351, True, id="theirs is gone"),
        pytest.param(-3600, None, 14, False, id="theirs may reconnect after our restart"),
        pytest.param(-5, None, 16, True, id="theirs did not reconnect"),
        pytest.param(-3600, -5, 0, True, id="ours had taken over before our restart"),
    ],
)
def test_a_users_own_twin_agent_goes_first(operator, theirs_s, ours_s, now_s, runs):
    source = simulate(operator, "sim").sources.create(name="twin", kind="twin")
    for boot_id, heard_s in ("0a1b", theirs_s), (f"{BOOT_PREFIX}0a1b", ours_s):
        if heard_s is not None:
            source.boot_set.create(boot_id=boot_id, heard_at=STARTED_AT + heard_s)
    assert names_to_run(STARTED_AT + now_s) == (["sim"] if runs else [])


def test_twins_are_limited_and_a_cluster_that_is_made_again_gets_a_new_one(operator, capsys):
    supervisor = RecordingSupervisor()
    twins = EmbeddedTwins(supervisor, "http://127.0.0.1:1", with_demos=False)
    simulate(operator, "s0")
    twins.reconcile()
    operator("DELETE", "clusters/s0")
    again = simulate(operator, "s0")
    twins.reconcile()
    [twin] = supervisor.running
    assert tokens.authenticate(twin.environment["TWINPATH_TOKEN"]).cluster_id == again.pk

    for number in range(1, MAX_TWINS + 1):
        simulate(operator, f"s{number}")
    twins.reconcile()
    twins.reconcile()
    assert len(supervisor.running) == MAX_TWINS
    assert capsys.readouterr().err.count(f"s{MAX_TWINS} has none") == 1


def test_a_twin_that_kept_exiting_is_tried_again_after_an_edit(operator):
    supervisor = RecordingSupervisor()
    twins = EmbeddedTwins(supervisor, "http://127.0.0.1:1", with_demos=False)
    simulate(operator, "sim")
    twins.reconcile()
    supervisor.running.pop().early_exits = MAX_EARLY_EXITS
    twins.reconcile()
    assert supervisor.running == []
    operator("PUT", "clusters/sim", operator.get("clusters/sim") | {"slo": {"ttft_s": 9}})
    twins.reconcile()
    assert len(supervisor.running) == 1
