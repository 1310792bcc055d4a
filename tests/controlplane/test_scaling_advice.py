"""These tests follow a real cluster's scaling advice while it is idle, and while parts of it are drained."""

import pytest

from controlplane.access.actors import COMMAND_LINE
from controlplane.clusters import services as clusters
from controlplane.scaling import resizing
from controlplane.scaling.models import Resize
from controlplane.scaling.pool_sizes import PoolSize, pool_sizes
from controlplane.scheduler import drains
from twin.control.scaling import PoolAdvice, ScalingAdvice
from twin.specs.definition import ClusterDefinition
from twin.telemetry.cluster_state import ClusterState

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

    def run(seconds, gateway=None, dead=0, **more):
        """The last `dead` instances do not answer their agent."""
        alive = len(instances) - dead
        stale = [each | {"state": "stale", "engines": []} for each in instances[alive:]]
        more["instances"] = instances[:alive] + stale
        for _ in range(seconds // STEP_S):
            host.report(clock.now + STEP_S, interval_s=STEP_S, nodes=[], **more)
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


@pytest.mark.parametrize("dead", [1, 4])
@pytest.mark.parametrize(("idle_s", "advised"), [(STEP_S, 2), (2 * DOWN_AFTER_S, 1)])
def test_dead_engines_change_neither_the_count_nor_the_advice(idle_for, dead, idle_s, advised):
    assert idle_for(idle_s)["advised"] == advised
    for _ in range(4):
        advice = idle_for(STEP_S, dead=dead)
        assert (advice["instances"], advice["advised"]) == (2, advised)
    assert f"include {min(dead, 2)} not answering" in advice["reason"]


@pytest.mark.parametrize("stopped_s", [15, 600])
def test_advice_outlasts_a_restart_after_which_the_gateway_reconnects_last(
    idle_for, operator, agent, clock, stopped_s
):
    gateway = agent("front", kind="gateway")
    before = idle_for(2 * DOWN_AFTER_S, gateway)
    clock.tick(stopped_s)
    after = [operator.get("clusters/c/scaling")["decode"]]
    clock.tick(1)
    after.append(idle_for(STEP_S))
    after += [idle_for(STEP_S, gateway) for _ in range(3)]
    assert {(each["advised"], each["since"]) for each in after} == {(1, before["since"])}
    assert idle_for(2 * DOWN_AFTER_S)["advised"] == 2  # Now the gateway is really down.


def test_a_delay_does_not_run_while_the_control_plane_is_stopped(idle_for, clock):
    idle_for(STEP_S)
    clock.now += 600
    assert idle_for(2 * STEP_S)["advised"] == 2


def test_an_instance_of_several_ranks_is_one_instance(db):
    pool = {"nodes": 1, "hardware": "hgx-h200"}
    nodes = [{"name": "gpu-1", "role": "colocated", "nics": []}]
    instances = [{"name": "c0", "role": "colocated", "nodes": ["gpu-1"], "tp": 1, "dp": 8, "ep": 1}]
    serving = {"model": "qwen3-32b", "colocated": pool, "storage": "none"}
    definition = ClusterDefinition(name="d", cluster=serving, nodes=nodes, instances=instances)
    cluster = clusters.create(COMMAND_LINE, definition)
    assert pool_sizes(cluster, definition.cluster, ClusterState(), 0) == {
        "colocated": PoolSize(in_service=1, drained=0, silent=0, layouts_per_instance=8)
    }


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
