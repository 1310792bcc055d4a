"""Instances join a real cluster, drain and leave it, one at a time."""

from datetime import UTC, datetime

import pytest
from django.utils import timezone

from controlplane.access.actors import COMMAND_LINE
from controlplane.clusters import services as clusters
from twin.specs.definition import ClusterDefinition

POOL = {"nodes": 2, "hardware": "hgx-h200", "tp": 4}
"""Each node has two instances: p0 and p1 are on prefill-0, and so on."""
CLUSTER = {"model": "qwen2.5-32b", "prefill": POOL, "decode": POOL, "colocated": POOL | {"nodes": 1}}
JOINING = {"name": "d4", "role": "decode", "nodes": ["new"], "tp": 4, "dp": 1, "ep": 1}
ON_A_NEW_NODE = JOINING | {"new_nodes": [{"name": "new", "rack": "r2"}]}
TRAFFIC = {"requests_per_s": 5, "prompt_tokens_per_s": 50_000, "generated_tokens_per_s": 500}


@pytest.fixture
def cluster(db):
    return clusters.create(COMMAND_LINE, ClusterDefinition.model_validate({"name": "c", "cluster": CLUSTER}))


def refusal(response, status):
    assert response.status_code == status, response.content
    return response.json()["detail"]


def load_on(instance, requests):
    return {"instance": instance, "rank": 0, "requests": requests, "tokens": 900}


def test_an_instance_joins_with_its_node_and_leaves_with_it(operator, cluster):
    before = operator.get("clusters/c")
    assert operator("POST", "clusters/c/instances", ON_A_NEW_NODE).json()["nodes"] == ["new"]
    assert operator.get("clusters/c")["cluster"]["decode"]["nodes"] == 3
    like_its_pool = operator.get("clusters/c/nodes/decode-1") | {"name": "new", "rack": "r2"}
    assert operator.get("clusters/c/nodes/new") == like_its_pool
    assert operator("POST", "clusters/c/instances", JOINING | {"name": "d5"}).status_code == 201

    assert operator("DELETE", "clusters/c/instances/d4").status_code == 204
    assert "d5 runs on new" in refusal(operator("DELETE", "clusters/c/nodes/new"), 409)
    assert operator("DELETE", "clusters/c/instances/d5").status_code == 204
    assert operator.get("clusters/c") == before
    actions = [entry["action"] for entry in operator.get("audit")["items"] if entry["subject"] == "c"]
    assert actions[:4] == ["instance.remove"] * 2 + ["instance.add"] * 2


def test_an_instance_that_spanned_its_pool_keeps_its_size_when_another_joins(operator):
    pool = {"nodes": 1, "hardware": "hgx-h200"}
    operator("POST", "clusters", {"name": "moe", "cluster": {"model": "ds-27b", "colocated": pool}})
    joining = operator.get("clusters/moe/instances/c0") | {"name": "c1", "nodes": ["new"]}
    operator("POST", "clusters/moe/instances", joining | {"new_nodes": [{"name": "new"}]})
    pool = operator.get("clusters/moe")["cluster"]["colocated"]
    assert (pool["nodes"], pool["dp"], pool["ep"]) == (2, 8, 8)


@pytest.mark.parametrize(
    ("changes", "status", "cause"),
    [
        ({"name": "d0"}, 409, "already has an instance named d0"),
        ({"new_nodes": []}, 422, "list it under new_nodes"),
        ({"nodes": ["decode-0"]}, 422, "does not run on the new node"),
        ({"nodes": ["decode-0"], "new_nodes": []}, 422, "its nodes have 0 free"),
        ({"nodes": ["prefill-0"], "new_nodes": []}, 422, "prefill-0 is a prefill node"),
        ({"nodes": ["decode-0"], "new_nodes": [{"name": "decode-0"}]}, 422, "declared already"),
        ({"dp": 2}, 422, "the same dp"),
        ({"engine": "vllm"}, 422, "the same engine"),
        ({"url": "http://d0:8000"}, 422, "d0 already has the url"),
        ({"url": "http://d0:8000/v1/"}, 422, "d0 already has the url"),
    ],
)
def test_an_instance_that_cannot_serve_does_not_join(operator, cluster, changes, status, cause):
    operator("PATCH", "clusters/c/instances/d0", {"url": "http://d0:8000"})
    assert cause in refusal(operator("POST", "clusters/c/instances", ON_A_NEW_NODE | changes), status)


def test_only_an_operator_changes_who_serves(api, cluster):
    viewer = api("viewer")
    assert viewer.get("clusters/c/instances/d0/drain")["drained"] is False
    assert viewer("POST", "clusters/c/instances", ON_A_NEW_NODE).status_code == 403
    for method, route in ("DELETE", "instances/d0"), ("POST", "instances/d0/drain"), ("DELETE", "nodes/x"):
        assert viewer(method, f"clusters/c/{route}").status_code == 403


def test_a_pool_keeps_one_instance_in_service(operator, cluster):
    assert operator("POST", "clusters/c/instances/c0/drain").status_code == 200
    assert "no colocated instance" in refusal(operator("POST", "clusters/c/instances/c1/drain"), 409)
    assert "every other colocated" in refusal(operator("DELETE", "clusters/c/instances/c1"), 409)
    assert operator("DELETE", "clusters/c/instances/c0").status_code == 204
    assert "the last colocated instance" in refusal(operator("DELETE", "clusters/c/instances/c1"), 409)

    operator("POST", "clusters/c/nodes/decode-0/drain")
    operator("POST", "clusters/c/instances/d2/drain")
    assert "no decode instance" in refusal(operator("POST", "clusters/c/instances/d3/drain"), 409)


def test_a_simulated_cluster_changes_only_by_whole_nodes(operator):
    simulated = {"name": "s", "simulated": True, "cluster": CLUSTER, "workload": {"preset": "agent-32k"}}
    operator("POST", "clusters", simulated)
    assert "whole nodes" in refusal(operator("DELETE", "clusters/s/instances/d0"), 422)


def test_a_drain_ends_with_the_name_that_it_was_for(operator, cluster):
    for part in "instances/d0", "instances/d1", "nodes/prefill-0":
        operator("POST", f"clusters/c/{part}/drain")
    operator("DELETE", "clusters/c/instances/d0")
    operator("PATCH", "clusters/c/instances/d1", {"name": "renamed"})
    operator("PATCH", "clusters/c/nodes/prefill-0", {"name": "host-7"})
    assert operator.get("clusters/c/instances/p1")["nodes"] == ["host-7"]
    operator("POST", "clusters/c/instances", JOINING | {"name": "d0", "nodes": ["decode-0"]})
    status = operator.get("clusters/c/status")
    assert status["drained"] == status["drained_instances"] == []


def test_a_drained_instance_is_in_the_plan_and_gets_no_request(operator, clock):
    for name in "c0", "d0", "d1", "d2":
        operator("POST", f"clusters/c/instances/{name}/drain")
    clock.tick()
    plan = operator.get("clusters/c/plan")
    assert (plan["avoid"], plan["drained_instances"]) == ([], ["c0", "d0", "d1", "d2"])
    assert operator.get("clusters/c/placement?input_tokens=10")["engines"]["colocated"].startswith("c1 ")
    assert operator.get("clusters/c/placement")["engines"]["decode"].startswith("d3 ")
    operator("DELETE", "clusters/c/instances/c0/drain")
    clock.tick()
    assert operator.get("clusters/c/plan")["drained_instances"] == ["d0", "d1", "d2"]


def test_a_drain_is_finished_once_every_gateway_follows_it_and_has_no_request(
    operator, agent, clock, cluster, monkeypatch
):
    monkeypatch.setattr(timezone, "now", lambda: datetime.fromtimestamp(clock.now, UTC))
    one = agent("one", follows_plans=True, kind="gateway")
    other = agent("other", follows_plans=True, kind="gateway")

    def progress(*placed_by_one, part="instances/d0"):
        clock.now += 1
        one.report(clock.now, nodes=[], placed=placed_by_one)
        other.report(clock.now, nodes=[], placed=[load_on("d1", 4)])
        clock.tick(0)
        drain = operator.get(f"clusters/c/{part}/drain")
        return drain["requests"], drain["finished"]

    assert operator.get("clusters/c/instances/d0/drain")["requests"] is None
    assert progress(load_on("d0", 2), part="nodes/decode-0") == (6, False)
    reply = operator("POST", "clusters/c/instances/d0/drain").json()
    assert (reply["obeyed"], reply["requests"]) == (True, 2)
    for _ in range(2):
        assert progress() == (0, False)  # No gateway has acknowledged the plan.
    cluster.sources.update(plan_number=operator.get("clusters/c/plan")["number"])
    assert progress(load_on("d0", 1)) == (1, False)
    assert progress() == (0, True)

    clock.now += 4
    one.report(clock.now, nodes=[], placed=[])
    assert operator.get("clusters/c/instances/d0/drain")["requests"] is None


def test_a_released_gateway_obeys_the_drain_of_a_node_but_not_of_an_instance(operator, agent, clock):
    agent("new", follows_plans=True, kind="gateway").report(clock.now, nodes=[], placed=[])
    agent("released", follows_plans=True, kind="gateway").report(clock.now, nodes=[])
    clock.tick()
    reply = operator("POST", "clusters/c/instances/d0/drain").json()
    assert (reply["obeyed"], reply["followers"], reply["requests"]) == (False, ["new"], None)
    assert reply["note"].startswith("released cannot drain single instances")
    assert operator("POST", "clusters/c/nodes/prefill-0/drain").json()["obeyed"] is True


def test_the_twin_loses_the_nearest_number_of_nodes_to_drained_instances(operator, agent, clock):
    host = agent()
    for _ in range(4):
        clock.now += 5
        instances = [{"name": "c0", "role": "colocated", "engines": [TRAFFIC]}]
        host.report(clock.now, interval_s=5, nodes=[], instances=instances)
        clock.tick(0)
    for name in "p2", "p3", "d0", "d2":
        operator("POST", f"clusters/c/instances/{name}/drain")
    found = operator.get("clusters/c/scenario")
    assert [fault["node"] for fault in found["scenario"]["faults"]] == ["prefill-1", "decode-0"]
    assert any("leaves out 1 node for them" in line for line in found["assumptions"])
