"""The form that the Advice, What-if and Planner pages share turns its fields into a request, and back."""

import json
from base64 import b64encode

import pytest

from controlplane.access.actors import COMMAND_LINE
from dashboard.starting_point import model_file
from dashboard.starting_point.prices import price_keys, price_values
from dashboard.starting_point.reading import cluster_of, read_form
from dashboard.starting_point.refill import values_of_settings
from dashboard.starting_point.refusals import in_form_words
from dashboard.starting_point.summary import misfit
from twin.errors import InputError
from twin.specs.cluster import Layout
from twin.specs.prices import Prices
from twin.specs.simulation_request import SimulationRequest

SMALL_CONFIG = {
    "model_type": "llama",
    "hidden_size": 2048,
    "intermediate_size": 8192,
    "num_hidden_layers": 16,
    "num_attention_heads": 32,
    "num_key_value_heads": 8,
    "vocab_size": 128256,
    "max_position_embeddings": 131072,
}
OWN_FLEET = {
    "model": "llama-3.3-70b",
    "kv-dtype": "bf16",
    "colocated-nodes": "3",
    "colocated-hardware": "hgx-h100",
    "colocated-tp": "8",
    "dram-cache": "256",
    "slo-ttft": "2.5",
}


def config_state(text=None):
    text = text or json.dumps(SMALL_CONFIG)
    return model_file.read_files([{"name": "mine.json", "base64": b64encode(text.encode()).decode()}])


def filled(values, preset="h200-colocated"):
    values = {"source": f"scenario {preset}"} | values
    with in_form_words(values):
        point = read_form(COMMAND_LINE, values)
        request = SimulationRequest(**point.request_keys)
        assert request.about(preset).scenario == point.scenario  # The summary shows what will run.
    return point


@pytest.mark.parametrize("preset", ["h200-colocated", "paper-660b", "gb200-qwen3-235b"])
def test_a_colocated_fleet_is_described_by_fields_alone(preset):
    values = OWN_FLEET | {"pools": "colocated", "store": "none", "draft-tokens": "0"}
    scenario = filled(values, preset).scenario
    cluster = scenario.cluster
    assert (list(cluster.pools), cluster.store, scenario.policy.preset) == (["colocated"], None, "stock")
    assert (cluster.model.preset, cluster.precision, cluster.kv_dtype) == ("llama-3.3-70b", None, "bf16")
    assert (cluster.colocated.gpus, cluster.layout("colocated")) == (24, Layout(tp=8))
    assert (cluster.colocated.hardware.preset, cluster.colocated.hardware.dram_cache_gb) == ("hgx-h100", 256)
    assert scenario.slo.ttft_s == 2.5


def test_new_pools_share_the_nodes_and_the_fields_of_a_pool_that_has_gone_are_idle():
    cluster = filled({"pools": "disaggregated", "colocated-nodes": "99", "dram-cache": "64"}).scenario.cluster
    assert {role: pool.nodes for role, pool in cluster.pools.items()} == {"prefill": 8, "decode": 8}
    assert cluster.prefill.hardware.dram_cache_gb == 64


def test_an_uploaded_config_replaces_the_whole_model():
    cluster = filled({"config": config_state()}).scenario.cluster
    assert (cluster.model.preset, cluster.model.experts, cluster.precision) == (None, None, None)
    assert cluster.model.kv_bytes_per_token("bf16") == 16 * 2 * 8 * 64 * 2


def test_a_wrong_config_is_refused_by_its_own_name():
    with pytest.raises(InputError, match=r"^mine\.json does not parse"):
        config_state("a,b\n")


def test_a_typed_whole_does_not_wipe_out_a_fields_part():
    values = {"dram-cache": "64", "settings": "cluster.colocated.hardware=hgx-b200"}
    hardware = filled(values).scenario.cluster.colocated.hardware
    assert (hardware.preset, hardware.dram_cache_gb) == ("hgx-b200", 64)


def test_a_field_and_a_key_that_agree_are_taken():
    assert filled({"slo-ttft": "2", "settings": "slo.ttft_s=2.0"}).scenario.slo.ttft_s == 2


@pytest.mark.parametrize(
    ("values", "message"),
    [
        ({"slo-ttft": "2", "settings": "slo.ttft_s=3"}, r"TTFT limit \(s\) sets slo.ttft_s to 2, but Other"),
        ({"slo-ttft": "2", "settings": "slo={ttft_s: 3}"}, "keep one of them"),
        ({"policy": "stock", "settings": "policy.preset=basic"}, "Policy sets policy to stock, but Other"),
        ({"settings": "seed=1\nseed=2"}, "sets seed to 1, but Other changes sets it to 2"),
        ({"pools": "disaggregated", "settings": "cluster.colocated.tp=2"}, "Pools removes cluster.colocated"),
        ({"pools": "colocated", "settings": "cluster=h200-disaggregated"}, "Pools says colocated, but"),
        ({"store": "none", "settings": "cluster.storage.gb_per_s=9"}, "Shared store says none, but"),
        ({"model": "qwen3-235b-a22b", "settings": "cluster.model=qwen3-32b"}, "Model says qwen3-235b-a22b"),
        ({"model": "qwen3-32b", "config": config_state()}, "each give a model"),
        ({"settings": "cluster.model=qwen3-32b", "config": config_state()}, "each give a model"),
        ({"store": "none", "store-size": "100"}, "Shared store says none, but"),
        ({"storage-nics": "2"}, "^Storage NICs a node has no effect without a shared store"),
        ({"buffer": "100"}, r"^Buffer \(GB a node\) has no effect without a prefill pool"),
        ({"pools": "disaggregated", "buffer": "100"}, r"^Buffer \(GB a node\) would have no effect"),
        ({"model": "qwen3-32b", "colocated-ep": "8"}, "^EP of the colocated pool has no effect"),
        ({"colocated-nodes": "0"}, "^Nodes of the colocated pool: must be at least 1"),
        ({"colocated-nodes": "1.5"}, "^Nodes of the colocated pool must be a whole number"),
        ({"colocated-nodes": "abc"}, "such as 2, with no commas"),
        ({"slo-tpot": "50 ms"}, r"^TPOT limit \(s\) must be a number"),
        ({"colocated-ep": "3"}, "EP of the colocated pool is 3, which must divide"),
        ({"settings": "cluster.mtp.draft_tokens=99"}, "^Other changes, cluster.mtp.draft_tokens: must be"),
        ({"trace": {"uploading": "t.csv"}}, "t.csv is still being uploaded"),
    ],
)
def test_a_refusal_names_the_field(values, message):
    with pytest.raises(InputError, match=message):
        filled(values)


def test_a_layout_that_does_not_fit_is_known_before_it_runs():
    assert misfit(filled({}).scenario) is None
    assert "does not fit" in misfit(filled({"colocated-tp": "1", "colocated-ep": "1"}).scenario)


@pytest.mark.parametrize(
    "values",
    [
        OWN_FLEET,
        OWN_FLEET | {"precision": "int4", "policy": "stock"},
        {"config": config_state(), "precision": "fp8"},
        {"pools": "disaggregated", "decode-nodes": "2", "store": "shared", "store-size": "1000"},
        {"settings": "policy.batch_tokens=4096\npolicy.quota_s=null", "slo-statistic": "p99"},
        {"workload-classes": "{name: a, preset: agent-32k}\n{name: b, preset: agent-64k, slo: {ttft_s: 2}}"},
    ],
)
def test_a_request_goes_back_into_the_fields_that_made_it(values):
    point = filled(values)
    stored = json.loads(json.dumps(point.request_keys["set"]))
    refilled = {
        key: value for key, value in values_of_settings(stored, cluster_of(point.source)).items() if value
    }
    assert refilled.keys() == values.keys()
    assert filled(refilled).scenario == point.scenario


def test_only_the_prices_that_are_shown_count_and_they_go_back_into_the_form():
    cluster = filled({}).scenario.cluster
    values = {"offered": ["hgx-b200"], "price-hgx-h200": "3", "price-hgx-b200": "5", "price-hgx-h20": "1"}
    values |= {"price-nic": "73", "price-dram": "0.2"}
    prices = Prices(**price_keys(values, cluster, keeps_own_hardware=True))
    offers = [(offer.hardware.preset, offer.gpu_hour, offer.storage_nic_hour) for offer in prices.offers]
    assert offers == [("hgx-h200", 3, 0.1), ("hgx-b200", 5, 0.1)]
    assert (prices.dram_gb_month, prices.storage_tb_month) == (0.2, None)
    assert Prices(**price_keys(price_values(prices), cluster, keeps_own_hardware=True)) == prices
    assert len(price_keys(values, cluster, keeps_own_hardware=False)["offers"]) == 1
    with pytest.raises(InputError, match="Price of a GPU-hour, hgx-h200 is empty"):
        price_keys(values | {"price-hgx-h200": ""}, cluster, keeps_own_hardware=True)


@pytest.mark.parametrize(
    ("box", "text", "refusal"),
    [
        ("settings", "seed=1\n" * 1001, "Other changes has over 1,000 lines"),
        ("workload-classes", ("a" * 600_000 + "\n") * 2, "Workload classes is over 1,048,576 characters"),
    ],
    ids=["lines", "characters"],
)
def test_a_box_is_refused_as_a_whole_before_its_lines_are_parsed(box, text, refusal):
    with pytest.raises(InputError, match=refusal):
        read_form(COMMAND_LINE, {"source": "scenario paper-27b", box: text})
