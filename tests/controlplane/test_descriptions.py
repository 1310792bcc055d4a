"""A description is short, means what the cluster means, and merges with others' edits."""

import copy

import pytest
import yaml

from controlplane.access.actors import COMMAND_LINE
from controlplane.clusters import services as clusters
from controlplane.errors import Stale
from controlplane.manifests import descriptions
from controlplane.manifests.merging import merge
from dashboard.cluster.description import as_yaml
from twin import catalog
from twin.specs.definition import ClusterDefinition

POOL = {"nodes": 1, "hardware": "hgx-h200"}
CLASSES = [{"name": "people", "priority": 1, "slo": {"ttft_s": 4}}, {"name": "rollouts"}]
DEFINITIONS = [
    *({"preset": name, "simulated": True} for name in catalog.entries("scenarios")),
    *({"cluster": {"model": model, "colocated": POOL}} for model in catalog.entries("models").values()),
    {"cluster": {"model": "ds-27b", "colocated": POOL | {"hardware": {"preset": "gb200-nvl72", "gpus": 8}}}},
    {"workload": {"classes": CLASSES}, "nodes": [{"name": "n", "role": "decode", "nics": []}]},
    {},
]


@pytest.mark.parametrize("keys", DEFINITIONS)
def test_a_description_has_no_null_and_reads_back_as_the_same_cluster(keys):
    definition = ClusterDefinition.model_validate({"name": "c"} | keys)
    text = as_yaml(descriptions.describe(definition))
    assert "null" not in text
    assert clusters.are_equivalent(ClusterDefinition.model_validate(yaml.safe_load(text)), definition)


def test_a_description_leaves_out_defaults():
    keys = {"name": "c", "cluster": {"model": "qwen3-32b", "colocated": POOL}}
    assert descriptions.describe(ClusterDefinition(**keys)) == keys | {"slo": {"ttft_s": 4, "tpot_s": 0.05}}


def save(cluster, seen, **slo):
    edited = copy.deepcopy(seen)
    edited["slo"] |= slo
    return descriptions.save(COMMAND_LINE, "c", cluster.pk, seen, ClusterDefinition.model_validate(edited))


def test_two_edits_are_merged_unless_they_change_one_key(operator, cluster):
    seen = descriptions.of_cluster(cluster)
    operator("PATCH", "clusters/c/instances/p0", {"url": "http://p0:8000"})
    assert save(cluster, seen, ttft_s=9).has_merged
    assert not save(cluster, seen).is_changed
    with pytest.raises(descriptions.EditsClash, match=r"slo\.ttft_s to 9") as clash:
        save(cluster, seen, ttft_s=2)
    assert operator.get("clusters/c")["slo"]["ttft_s"] == 9
    save(cluster, clash.value.current, **clash.value.merged["slo"])
    stored = operator.get("clusters/c")
    assert (stored["slo"]["ttft_s"], stored["instances"][0]["url"]) == (2, "http://p0:8000")


def test_an_edit_of_a_deleted_cluster_is_refused(operator, cluster):
    seen = descriptions.of_cluster(cluster)
    operator("DELETE", "clusters/c")
    operator("POST", "clusters", seen)
    with pytest.raises(Stale, match="deleted and made again"):
        save(cluster, seen, ttft_s=9)


def test_named_items_are_merged_one_by_one_and_a_removal_clashes_with_an_edit():
    def nodes(**racks):
        return {"nodes": [{"name": name, "rack": rack} for name, rack in racks.items()]}

    assert merge(nodes(a=1, b=1), nodes(a=2, b=1, c=1), nodes(a=1)) == (nodes(a=2, c=1), [])
    merged, [clash] = merge(nodes(a=1, b=1), nodes(a=1, b=2), nodes(a=1))
    assert (merged, clash.key) == (nodes(a=1, b=2), "nodes.b")
