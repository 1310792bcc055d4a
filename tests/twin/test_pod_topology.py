"""Whatever pods a fleet has in the middle of an update, they make a cluster that can be scheduled."""

import pytest
from hypothesis import given
from hypothesis import strategies as st

from twin.control.pods import Blueprint, NoWholeCluster, with_pods
from twin.scheduling.engine_map import EngineMap
from twin.schema import brief
from twin.specs.definition import ClusterDefinition
from twin.specs.hardware import Hardware
from twin.specs.pods import PodInstance
from twin.specs.roles import ROLES

EMPTY = ClusterDefinition(name="c")
shapes = st.fixed_dictionaries(
    {
        "role": st.sampled_from(ROLES),
        "nodes": st.lists(st.sampled_from("abcde"), min_size=1, max_size=2, unique=True),
        "tp": st.sampled_from([None, 2, 4, 8]),
        "dp": st.sampled_from([None, 1, 2]),
        "engine": st.sampled_from(["vllm", "vllm", "sglang"]),
        "connector": st.sampled_from([None, "dualpath"]),
        "kv_cache_tokens": st.sampled_from([None, 1000, 10**8]),
    }
)


def pod(name, **fields):
    return PodInstance(name=name, pod=f"ns/{name}", uid=name, state="ready", url=f"http://{name}", **fields)


def blueprint(model):
    return Blueprint({"model": model}, Hardware(preset="hgx-h200"))


@given(st.lists(shapes, min_size=1, max_size=8), st.sampled_from(["qwen3-32b", "gpt-oss-120b"]))
def test_any_pods_make_a_cluster_that_is_stored_whole_and_is_made_the_same_again(shapes, model):
    pods = [pod(f"i{number}", **shape) for number, shape in enumerate(shapes)]
    try:
        definition, notes = with_pods(EMPTY, pods, blueprint(model))
    except NoWholeCluster:
        assert {each.role for each in pods} != {"colocated"}
        return
    serving = EngineMap.of(definition).instances
    assert all(each.name in serving or each.name in " ".join(notes) for each in pods)
    assert ClusterDefinition.model_validate(brief(definition)).topology() == definition.topology()
    # The gateway starts from the control plane's definition, and must serve the same instances.
    assert (
        with_pods(definition, pods, Blueprint.of(definition.cluster)).definition.instances
        == definition.instances
    )


def test_pods_that_show_no_layout_get_the_least_at_which_the_model_fits_and_that_is_said():
    definition, notes = with_pods(
        EMPTY, [pod("a", role="colocated", nodes=["n"])], blueprint("llama-3.3-70b")
    )
    assert definition.instances[0].tp == 2
    assert "least at which the model fits" in notes[0]


def test_a_group_whose_pods_serve_their_own_ranks_still_shares_its_experts():
    pods = [pod(name, role="colocated", nodes=[name], tp=1, dp=8, ep=16) for name in "ab"]
    cluster = with_pods(EMPTY, pods, blueprint("deepseek-r1")).definition.cluster
    assert (str(cluster.layout("colocated")), cluster.colocated.gpus) == ("TP1 DP16 EP16", 16)


def test_prefill_pods_alone_make_no_cluster():
    with pytest.raises(NoWholeCluster, match="no decode pod is ready"):
        with_pods(EMPTY, [pod("a", role="prefill", nodes=["n"], tp=2)], blueprint("qwen3-32b"))


@pytest.mark.parametrize(("hardware", "domain_gpus"), [("hgx-h200", 2), ("gb200-nvl72", 72)])
def test_pods_that_use_part_of_a_node_make_no_nvlink_between_nodes(hardware, domain_gpus):
    pods = [pod(name, role="colocated", nodes=[name], tp=2) for name in "ab"]
    pool = with_pods(
        EMPTY, pods, Blueprint({"model": "qwen3-32b"}, Hardware(preset=hardware))
    ).definition.cluster.colocated
    assert (pool.hardware.gpus, pool.hardware.nvlink_domain_gpus) == (2, domain_gpus)
