"""The hosts and engines that agents find become a cluster's declared topology."""

import pytest

from controlplane.access.actors import COMMAND_LINE, Actor
from controlplane.clusters import membership
from controlplane.clusters import services as clusters
from controlplane.errors import Conflict, Forbidden
from controlplane.manifests import adoption
from controlplane.telemetry import services as telemetry
from controlplane.tick import tick
from twin.control.adoption import Intent
from twin.deploy.manifest import manifest_of
from twin.specs.definition import ClusterDefinition
from twin.specs.scenario import Scenario

NICS = [
    {"name": "mlx5_0/1", "role": "compute", "speed_bytes_per_s": 5e10},
    {"name": "mlx5_8/1", "role": "storage", "speed_bytes_per_s": 2.5e10, "proposed": True},
    {"name": "lo"},
]


@pytest.fixture
def cluster(db):
    return adoption.create_awaiting_hosts(
        COMMAND_LINE, ClusterDefinition(name="c"), Intent(model="qwen3-32b")
    )


@pytest.fixture
def host(agent, clock):
    """Return a function that reports a host with 8 GPUs, and with one engine for each number of ranks."""
    agents = {}

    def report(name, role=None, ranks=(), gpus=8):
        agents[name] = agents.get(name) or agent(name)
        node = {"name": name, "role": role, "nics": NICS, "gpus": [{"name": f"g{n}"} for n in range(gpus)]}
        engines = [
            {"name": f"{name}-e{number}", "role": role, "engines": [{"rank": rank} for rank in range(count)]}
            for number, count in enumerate(ranks)
        ]
        agents[name].report(clock.now, nodes=[node], instances=engines)
        clock.tick(0.1)

    return report


def adopt(chosen=None):
    return adoption.adopt(COMMAND_LINE, "c", chosen)


def layouts(stored):
    return {each["name"]: (each["nodes"], each["tp"], each["dp"], each["ep"]) for each in stored["instances"]}


def declare(**keys):
    clusters.replace(COMMAND_LINE, "c", ClusterDefinition.model_validate({"name": "c"} | keys))


def test_colocated_hosts_become_a_pool_and_a_routers_host_does_not(operator, host, clock):
    host("gpu-1", ranks=[1, 1])
    host("gpu-2", ranks=[1, 1])
    host("router", gpus=0)
    assert operator.get("clusters/c")["nodes"] == []
    assert adopt().why_no_pools is None
    stored = operator.get("clusters/c")
    pool = stored["cluster"]["colocated"]
    assert (stored["cluster"]["model"], stored["cluster"]["storage"]) == ({"preset": "qwen3-32b"}, "none")
    assert (pool["nodes"], pool["tp"], pool["hardware"]) == (2, 4, {"preset": "hgx-h200"})
    assert layouts(stored)["gpu-2-e1"] == (["gpu-2"], 4, 1, 1)
    assert telemetry.inventory(COMMAND_LINE, "c").differences == ["router: found, but not declared"]
    clock.tick()
    assert operator.get("clusters/c/placement")["engines"]["colocated"].startswith("gpu-")
    assert operator.get("clusters/c/policy") == {"preset": "stock"}
    with pytest.raises(Conflict, match="nothing that is not declared"):
        adopt()


def test_an_engine_with_more_ranks_than_gpus_spans_the_hosts_that_run_none(operator, host):
    host("p-1", "prefill", ranks=[8])
    host("d-1", "decode", ranks=[16])
    host("d-2", "decode")
    adopt(Intent(model="qwen3-235b-a22b"))
    stored = operator.get("clusters/c")
    assert layouts(stored) == {"p-1-e0": (["p-1"], 1, 8, 8), "d-1-e0": (["d-1", "d-2"], 1, 16, 16)}
    assert [nic["role"] for nic in stored["nodes"][0]["nics"]] == ["compute", "storage"]


def test_hosts_with_no_engine_get_a_pool_and_no_invented_instance(operator, host, clock):
    host("gpu-1", gpus=4)
    adopt()
    clock.tick()
    stored = operator.get("clusters/c")
    assert (stored["cluster"]["colocated"]["hardware"]["gpus"], stored["instances"]) == (4, [])
    host("gpu-1", gpus=4, ranks=[1])
    adopt()
    host("gpu-1", gpus=4, ranks=[1, 1])
    adopt()
    assert layouts(operator.get("clusters/c")) == {
        name: (["gpu-1"], 2, 1, 1) for name in ("gpu-1-e0", "gpu-1-e1")
    }


@pytest.mark.parametrize("from_a_result", [False, True])
def test_a_presets_nodes_give_way_and_its_settings_wait_for_both_pools(
    operator, host, cluster, from_a_result
):
    declare(preset="paper-27b")
    if from_a_result:
        clusters.replace(COMMAND_LINE, "c", manifest_of(Scenario(preset="paper-27b"), "c").clusters[0])
    before = operator.get("clusters/c")["cluster"]
    host("gpu-1", "prefill", ranks=[8])
    adopted = adopt()
    assert adopted.found.placeholders == ["prefill-0", "decode-0"]
    assert "needs a decode pool" in adopted.why_no_pools
    assert [node["name"] for node in operator.get("clusters/c")["nodes"]] == ["gpu-1"]
    tick(cluster)

    host("gpu-2", "decode", ranks=[8])
    assert adopt().why_no_pools is None
    after = operator.get("clusters/c")
    for key in "model", "kv_dtype", "calibration":
        assert after["cluster"][key] == before[key]
    assert layouts(after) == {"gpu-1-e0": (["gpu-1"], 1, 8, 8), "gpu-2-e0": (["gpu-2"], 1, 8, 8)}


def test_adoption_keeps_silent_hosts_addresses_and_drains(operator, host):
    declare(cluster={"model": "qwen3-32b", "colocated": {"nodes": 1, "hardware": "hgx-h100", "tp": 8}})
    operator("PATCH", "clusters/c/instances/c0", {"url": "http://10.0.0.1:8000"})
    before = operator.get("clusters/c")
    host("gpu-2", ranks=[1])
    operator("POST", "clusters/c/nodes/gpu-2/drain")
    adopt()
    after = operator.get("clusters/c")
    assert [node["name"] for node in after["nodes"]] == ["colocated-0", "gpu-2"]
    assert after["instances"] == before["instances"]
    assert after["cluster"]["colocated"] == before["cluster"]["colocated"] | {"nodes": 2}
    assert operator.get("clusters/c/status")["drained"] == ["gpu-2"]


def test_a_model_that_does_not_fit_is_named_and_can_be_chosen_again(operator, host):
    host("gpu-1", ranks=[1], gpus=1)
    assert "does not fit" in adopt(Intent(model="deepseek-v3")).why_no_pools
    assert operator.get("clusters/c")["cluster"] is None
    assert adopt(Intent(model="qwen3-32b")).why_no_pools is None


def test_a_host_leaves_with_its_instances_and_only_an_operator_adopts(operator, host):
    host("gpu-1", ranks=[1, 1])
    host("gpu-2", ranks=[1, 1])
    with pytest.raises(Forbidden):
        adoption.adopt(Actor("someone", "viewer"), "c")
    adopt()
    membership.remove_host(COMMAND_LINE, "c", "gpu-2")
    with pytest.raises(Conflict, match="the last colocated instance"):
        membership.remove_host(COMMAND_LINE, "c", "gpu-1")
    assert list(layouts(operator.get("clusters/c"))) == ["gpu-1-e0", "gpu-1-e1"]
