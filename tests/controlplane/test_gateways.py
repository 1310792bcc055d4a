"""Several gateways serve one cluster, and learn of each other through the control plane."""

import pytest

from controlplane.telemetry.gateways import peers_of
from controlplane.telemetry.services import status_of
from dashboard.cluster import diagnosis
from twin.specs.sample import PlacedLoad

LOAD = {"instance": "d0", "rank": 0, "requests": 2, "tokens": 900}
NAME_IN_USE = {"name": {"state": "failed", "detail": "another gateway is named a"}}


@pytest.fixture
def gateway(agent):
    return lambda name, boot_id="boot": agent(name, follows_plans=True, kind="gateway", boot_id=boot_id)


def test_peers_are_the_other_gateways_with_a_recent_sample(gateway, agent, clock, django_assert_num_queries):
    own = gateway("own")
    own.report(clock.now, placed=[LOAD])
    busy = gateway("busy")
    busy.report(clock.now - 1, placed=[])
    busy.report(clock.now, placed=[LOAD])
    gateway("released").report(clock.now)
    gateway("silent").report(clock.now - 4, placed=[LOAD])
    gateway("ended").report(clock.now, placed=[LOAD], final=True)
    gateway("starting")
    agent("host").report(clock.now)
    with django_assert_num_queries(1):
        peers = peers_of(own.source, "boot", hello_at=clock.now - 60, now=clock.now)
    assert {peer.name: peer.placed for peer in peers} == {"busy": [PlacedLoad(**LOAD)], "released": []}


def test_a_namesake_is_a_peer_but_the_run_before_a_restart_is_not(gateway, clock):
    first = gateway("a", "first")
    first.report(clock.now, placed=[LOAD])
    second = gateway("a", "second")
    hello_at = clock.now
    clock.now += 2
    second.report(clock.now, placed=[])
    assert peers_of(second.source, "second", hello_at, clock.now) == []
    first.report(clock.now, placed=[LOAD])
    assert [peer.name for peer in peers_of(second.source, "second", hello_at, clock.now)] == ["a"]


@pytest.mark.parametrize("lag_s", [0, 0.3, 0.7])
def test_two_gateways_with_one_name_are_both_counted(gateway, clock, operator, lag_s):
    first = gateway("a", "first")
    second = gateway("a", "second")
    for _ in range(5):
        clock.now += 1
        first.report(clock.now, nodes=[], classes={"people": {"requests_per_s": 1}})
        second.report(clock.now - lag_s, nodes=[], classes={"people": {"requests_per_s": 2}})
        clock.tick(0)
    assert operator.get("clusters/c/status")["classes"]["people"]["requests_per_s"] == 3


def test_a_name_in_use_twice_is_shown_and_raises_an_alert(gateway, clock, operator, cluster, configure):
    configure(ALERT_AFTER_S="2")
    reporter = gateway("a")
    for _ in range(4):
        reporter.report(clock.now, nodes=[], collectors=NAME_IN_USE)
        clock.tick()
    assert operator.get("clusters/c/status")["failed_collectors"] == {"a name": "another gateway is named a"}
    assert "another gateway is named a" in str(diagnosis.live_banner(status_of(cluster)))
    [alert] = operator.get("alerts")["items"]
    assert alert["summary"] == "The agent a reports a failure of name: another gateway is named a."
