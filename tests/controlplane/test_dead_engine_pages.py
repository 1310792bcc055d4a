"""These tests check that no page speaks of dead engines as if they served."""

import pytest

from controlplane.access.actors import COMMAND_LINE
from controlplane.clusters import rows
from controlplane.telemetry import services as telemetry
from dashboard.cluster import forgetting
from dashboard.cluster.instance_drains import instance_drains_card


@pytest.fixture
def report(cluster, agent, clock):
    """Return a function that reports every instance in one state, and returns prefill-0's card."""
    host = agent("prefill-0")

    def run(state):
        engines = [{"running": 0}] if state == "ready" else []
        instances = [
            {"name": each.name, "role": each.role, "state": state, "engines": engines}
            for each in rows.instances(cluster)
        ]
        host.report(clock.now + 1, instances=instances)
        clock.tick()
        return str(instance_drains_card(COMMAND_LINE, "c", "prefill-0", telemetry.status_of(cluster)))

    return run


def test_an_instance_is_in_service_only_while_it_answers(report):
    assert "in service" in report("ready")
    card = report("stale")
    assert "in service" not in card
    assert "not answering" in card


def test_no_request_is_said_to_run_on_a_dead_engine(report, operator):
    report("ready")
    assert operator.get("clusters/c/placement")["engines"].keys() == {"prefill", "decode"}
    report("stale")
    placement = operator.get("clusters/c/placement")
    assert placement["engines"] == {}
    assert "no prefill instance that could take it is known to answer" in " ".join(placement["reasons"])


def test_forgetting_a_simulated_node_points_to_what_can_remove_it(report, cluster, clock, monkeypatch):
    report("ready")
    clock.tick(60)
    type(cluster).objects.update(simulated=True)
    monkeypatch.setattr(forgetting, "announce_change", lambda: None)
    assert "The Topology tab" in forgetting.forget_node(COMMAND_LINE, "prefill-0", "c", None)
