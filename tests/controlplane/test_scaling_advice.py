"""These tests follow a real cluster's scaling advice while it is idle, and while parts of it are drained."""

import pytest

from controlplane.access.actors import COMMAND_LINE
from controlplane.clusters import services as clusters
from controlplane.scaling import resizing
from controlplane.scaling.models import Resize
from controlplane.scheduler import drains
from twin.control.scaling import PoolAdvice, ScalingAdvice
from twin.specs.definition import ClusterDefinition

IDLE = {
    "waiting": 0,
    "running": 0,
    "requests_per_s": 0,
    "prompt_tokens_per_s": 0,
    "generated_tokens_per_s": 0,
}
STEP_S = 5
DOWN_AFTER_S = 30


@pytest.fixture
def idle_for(operator, cluster, agent, clock):
    """Return a function that reports idle engines for some seconds, and returns decode's advice."""
    operator("PUT", "clusters/c", operator.get("clusters/c") | {"scaling": {"down_after_s": DOWN_AFTER_S}})
    declared = operator.get("clusters/c")["instances"]
    pools = {role: [each for each in declared if each["role"] == role] for role in ("prefill", "decode")}
    chosen = [instance for pool in pools.values() for instance in (pool[0], pool[-1])]
    instances = [{"name": each["name"], "role": each["role"], "engines": [IDLE]} for each in chosen]
    host = agent()

    def run(seconds, gateway=None, **more):
        for _ in range(seconds // STEP_S):
            host.report(clock.now + STEP_S, interval_s=STEP_S, nodes=[], instances=instances, **more)
            if gateway:
                gateway.report(clock.now + STEP_S, interval_s=STEP_S, nodes=[])
            clock.tick(STEP_S)
        return operator.get("clusters/c/scaling")["decode"]

    return run


def test_idle_engines_are_advised_to_shrink_and_the_advice_stays(idle_for):
    assert idle_for(DOWN_AFTER_S)["advised"] == 2
    assert [idle_for(2 * STEP_S)["advised"] for _ in range(4)] == [1, 1, 1, 1]


@pytest.mark.parametrize("stops_in_good_order", [False, True])
def test_nothing_shrinks_while_the_gateway_is_down(idle_for, agent, clock, stops_in_good_order):
    gateway = agent("front", kind="gateway")
    assert idle_for(STEP_S, gateway)["needed"] == 1
    gateway.report(clock.now + 1, nodes=[], final=stops_in_good_order)
    advice = idle_for(2 * DOWN_AFTER_S)
    assert (advice["needed"], advice["advised"]) == (None, 2)
    assert "the gateway is down (front)" in advice["reason"]
    assert idle_for(2 * DOWN_AFTER_S, agent("other", kind="gateway"))["advised"] == 1


def test_nothing_shrinks_while_the_router_is_down(idle_for):
    advice = idle_for(2 * DOWN_AFTER_S, collectors={"router": {"state": "failed", "detail": "refused"}})
    assert (advice["needed"], advice["advised"]) == (None, 2)
    assert "the router does not answer" in advice["reason"]


def test_a_drained_instance_is_not_counted_as_present(idle_for):
    assert idle_for(STEP_S)["instances"] == 2
    drains.set_node_drained(COMMAND_LINE, "c", "decode-1", drained=True)
    advice = idle_for(STEP_S)
    assert (advice["instances"], advice["drained"]) == (1, 1)


def test_a_resize_adds_the_advised_instances_to_those_that_are_drained(db):
    written = {"name": "s", "simulated": True, "preset": "paper-27b", "cluster": {"decode": {"nodes": 2}}}
    definition = ClusterDefinition.model_validate(written)
    cluster = clusters.create(COMMAND_LINE, definition)
    per_node = sum(instance.nodes == ("decode-0",) for instance in definition.topology().instances)
    steady = PoolAdvice(instances=per_node, needed=per_node, advised=per_node, reason="", since=0)
    short = steady.model_copy(update={"drained": per_node, "advised": 2 * per_node})
    resizing.start(COMMAND_LINE, cluster, ScalingAdvice(at=0, prefill=steady, decode=short), now=0)
    assert Resize.objects.get().nodes["decode"] == 3
