"""On a real cluster each host has its own agent, so a lost node shows only as silence."""

import pytest

from controlplane.alerts import services as alerts
from controlplane.alerts.models import Alert
from controlplane.predictions import drift

HOSTS = {"prefill-0": "p0", "prefill-1": "p1", "decode-0": "d0", "decode-1": "d1"}


class Fleet:
    """Each declared host has an agent, which reports its node and its one engine."""

    def __init__(self, agent, clock, operator):
        self.agents = {name: agent(name) for name in HOSTS}
        self.gateway = agent("gateway", kind="gateway")
        self.clock = clock
        self.operator = operator

    def run(self, seconds, silent=(), dead_engines=(), gateway_sees_dead=None, ticking=True):
        for _ in range(seconds):
            self.clock.now += 1
            for name in set(HOSTS) - set(silent):
                self._report(name, is_dead=HOSTS[name] in dead_engines)
            if gateway_sees_dead is not None:
                dead = dict.fromkeys(gateway_sees_dead, "has stopped answering")
                self.gateway.report(self.clock.now, nodes=[], dead_instances=dead)
            if ticking:
                self.clock.tick(0)
        return self.operator.get("clusters/c/status")["diagnosis"]

    def _report(self, name, is_dead):
        role, _ = name.split("-")
        nic = {"name": "eth0", "role": "storage", "speed_bytes_per_s": 5e10, "rx_bytes_per_s": 1e9}
        instance = {"name": HOSTS[name], "role": role, "engines": [{"waiting": 0, "running": 1}]}
        if is_dead:
            instance |= {"state": "stale", "engines": [], "detail": "connection refused"}
        nodes = [{"name": name, "role": role, "nics": [nic]}]
        self.agents[name].report(self.clock.now, nodes=nodes, instances=[instance])

    def firing(self):
        items = self.operator.get("alerts?state=firing")["items"]
        return {(each["kind"], each["subject"]): each["summary"] for each in items}

    def incidents(self):
        items = self.operator.get("clusters/c/incidents")["items"]
        return [(each["diagnosis"]["cause"], each["diagnosis"]["subjects"]) for each in items]


@pytest.fixture
def fleet(agent, clock, operator):
    fleet = Fleet(agent, clock, operator)
    assert fleet.run(20)["cause"] == "none"
    return fleet


def test_a_lost_node_is_named_has_its_own_alert_and_the_alert_leads_to_its_incident(fleet, clock):
    lost_at = clock.now
    found = fleet.run(25, silent=["decode-1"])
    assert (found["cause"], found["summary"]) == ("node_lost", "The node decode-1 is lost.")
    assert fleet.firing() == {
        ("node_lost", "decode-1"): (
            "The node decode-1 is lost: it has stopped reporting, and has taken the instance d1 with it."
        )
    }
    assert fleet.run(20)["cause"] == "none"
    assert fleet.firing() == {}
    incident = alerts.incident_of(Alert.objects.get(kind="node_lost"))
    assert (incident.subjects, incident.started_at, incident.duration_s) == (["decode-1"], lost_at, 25)


def test_nodes_that_fall_silent_one_after_another_are_one_incident(fleet):
    fleet.run(3, silent=["decode-1"])
    found = fleet.run(25, silent=["decode-1", "prefill-1"])
    assert found["summary"] == "The nodes prefill-1 and decode-1 are lost."
    assert fleet.incidents() == [("node_lost", ["prefill-1", "decode-1"])]
    assert set(fleet.firing()) == {("node_lost", "decode-1"), ("node_lost", "prefill-1")}


def test_a_silent_agent_is_no_lost_node_while_the_gateway_reaches_its_engine(fleet):
    found = fleet.run(25, silent=["decode-1"], gateway_sees_dead=[])
    assert (found["cause"], found["evidence"][0]) == ("unknown", "decode-1 is stale")
    assert fleet.run(2, silent=["decode-1"], gateway_sees_dead=["d1"])["cause"] == "node_lost"


def test_a_restart_of_the_control_plane_loses_no_node(fleet):
    fleet.run(40, silent=HOSTS, ticking=False)
    fleet.run(9, silent=["decode-1", "prefill-0"])  # These agents are still backing off.
    fleet.run(3)
    assert "node_lost" not in dict(fleet.incidents())


def test_a_node_that_was_lost_before_a_restart_stays_one_incident(fleet):
    fleet.run(25, silent=["decode-1"])
    fleet.run(40, silent=HOSTS, ticking=False)
    assert fleet.run(2, silent=["decode-1"])["cause"] == "node_lost"
    assert fleet.incidents() == [("node_lost", ["decode-1"])]
    assert ("node_lost", "decode-1") in fleet.firing()


def test_slow_ticks_do_not_excuse_a_lost_node_for_ever(fleet):
    for _ in range(5):
        fleet.run(5, silent=["decode-1"], ticking=False)
        found = fleet.run(1, silent=["decode-1"])
    assert found["cause"] == "node_lost"


def test_when_every_agent_is_silent_no_node_is_blamed(fleet):
    assert fleet.run(30, silent=HOSTS)["summary"] == "No agent is reporting."
    assert [cause for cause, _ in fleet.incidents()] == ["unknown"]


@pytest.mark.parametrize(
    ("witness", "words"),
    [
        ({"dead_engines": ["d0"]}, "it does not answer its agent (connection refused)"),
        ({"gateway_sees_dead": ["d0"]}, "it has stopped answering"),
    ],
)
def test_a_dead_engine_is_named_and_has_its_own_alert(fleet, witness, words):
    found = fleet.run(18, **witness)
    assert (found["cause"], found["summary"]) == ("failing_engines", "The instance d0 is down.")
    assert fleet.firing() == {("instance_lost", "d0"): f"The instance d0 is down: {words}."}


def test_there_is_no_all_clear_when_a_dead_engine_s_node_is_lost_too(fleet):
    fleet.run(18, dead_engines=["d1"])
    for _ in range(30):
        fleet.run(1, silent=["decode-1"])
        assert ("instance_lost", "d1") in fleet.firing()
    fleet.run(10)
    assert not {kind for kind, _ in fleet.firing()}


def test_the_twin_is_not_said_to_drift_during_an_incident(fleet, monkeypatch, configure):
    configure(ALERT_AFTER_S="4")
    monkeypatch.setattr(drift, "alert_message", lambda *_: "The twin is off.")
    fleet.run(6)
    assert ("drift", "twin") in fleet.firing()
    fleet.run(15, silent=["decode-1"])
    assert ("drift", "twin") not in fleet.firing()


def test_a_drained_node_may_be_switched_off(fleet, operator, configure):
    configure(ALERT_AFTER_S="4")
    assert operator("POST", "clusters/c/nodes/decode-1/drain").status_code == 200
    assert fleet.run(20, silent=["decode-1"])["cause"] == "none"
    assert fleet.firing() == {}
    operator("DELETE", "clusters/c/nodes/decode-1/drain")
    assert fleet.run(1, silent=["decode-1"])["cause"] == "node_lost"


def test_a_removed_node_leaves_with_its_agent_once_that_stops(fleet, operator, configure):
    configure(ALERT_AFTER_S="4")
    assert operator("DELETE", "clusters/c/instances/d1").status_code == 204
    fleet.run(5)
    assert len(operator.get("clusters/c/status")["nodes"]) == 4  # Its agent still finds it.
    assert fleet.run(20, silent=["decode-1"])["cause"] == "none"
    status = operator.get("clusters/c/status")
    assert (len(status["nodes"]), len(status["instances"])) == (3, 3)
    assert (fleet.incidents(), operator.get("alerts")["count"]) == ([], 0)


def test_a_host_that_is_gone_can_be_forgotten_but_not_one_that_reports(fleet, operator, api):
    fleet.run(25, silent=["decode-1"])
    assert operator("DELETE", "clusters/c/inventory/decode-0").status_code == 409
    assert operator("DELETE", "clusters/c/inventory/nobody").status_code == 404
    assert api("viewer")("DELETE", "clusters/c/inventory/decode-1").status_code == 403
    assert operator("DELETE", "clusters/c/inventory/decode-1").status_code == 204
    assert fleet.run(12, silent=["decode-1"])["cause"] == "none"
    assert fleet.firing() == {}


def test_an_alert_s_text_follows_its_condition_and_ends_at_its_worst(operator, clock, agent, configure):
    def alert_after(seconds, ttft_s):
        for _ in range(seconds):
            clock.now += 1
            host.report(clock.now, ttft={"bins": [[0, None, 1]], "sum_s": ttft_s})
            clock.tick(0)
        [alert] = operator.get("alerts")["items"]
        return alert["state"], alert["summary"]

    configure(ALERT_AFTER_S="4")
    host = agent()
    assert alert_after(12, 6) == ("firing", "The mean TTFT is 6 s, over the SLO of 4 s.")
    assert alert_after(12, 20) == ("firing", "The mean TTFT is 20 s, over the SLO of 4 s.")
    assert alert_after(12, 5) == ("firing", "The mean TTFT is 5 s, over the SLO of 4 s.")
    assert alert_after(12, 1) == ("resolved", "The mean TTFT is 20 s, over the SLO of 4 s.")
