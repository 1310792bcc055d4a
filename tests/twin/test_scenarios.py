"""Reading scenarios, and refusing impossible ones."""

import pytest

from tests.support import TURNS, play, scenario_of
from twin import InputError, catalog, load_scenario
from twin.errors import validated
from twin.specs.definition import ClusterDefinition

MINIMAL = """
cluster:
  model: qwen3-32b
  prefill: {nodes: 1, hardware: hgx-h200}
  decode: {nodes: 1, hardware: hgx-h200, tp: 2}
workload: {preset: agent-32k, agents: 4}
"""


@pytest.mark.parametrize("name", catalog.entries("scenarios"))
@pytest.mark.parametrize("policy", catalog.entries("policies"))
def test_every_built_in_scenario_runs_under_every_policy(name, policy):
    requests = play(name, policy, workload__agents=3).requests
    assert requests.completed == requests.submitted > 0


@pytest.mark.parametrize("node", catalog.entries("nodes"))
def test_every_node_serves_a_model(write, node):
    sides = {f"cluster__{side}__hardware": node for side in ("prefill", "decode")}
    assert play(write("s.yaml", MINIMAL), cluster__prefill__tp=2, **sides).jct_s > 0


def test_paths_in_a_file_are_relative_to_it(write):
    write("lab/gpu.yaml", "{tflops: {bf16: 100}, hbm_gib: 200, hbm_gb_per_s: 1000, nvlink_gb_per_s: 50}")
    write("lab/turns.csv", TURNS + "a,100,5,0,\n")
    text = MINIMAL.replace("hgx-h200", "{gpu: gpu.yaml}").replace(
        "preset: agent-32k, agents: 4", "trace: turns.csv"
    )
    result = play(write("lab/scenario.yaml", text))
    assert result.requests.completed == 1
    assert any("custom is outside what was fitted" in warning for warning in result.warnings)


def test_a_setting_overrides_one_key_of_a_preset():
    scenario = scenario_of(
        policy="basic", policy__second_path=True, cluster__decode__hardware__gpu__hbm_gib=96
    )
    assert (scenario.policy.second_path, scenario.policy.placement) == (True, "round-robin")
    gpu = scenario.cluster.decode.hardware.gpu
    assert (gpu.hbm_gib, gpu.nvlink_gb_per_s) == (96, 200)


def test_more_nodes_are_more_instances_of_the_same_size():
    assert scenario_of("paper-660b", cluster__decode__nodes=12).cluster.layout("decode").gpus == 32


@pytest.mark.parametrize(
    ("settings", "message"),
    [
        ({"workload__agnets": 4}, "unknown key 'agnets'; did you mean agents"),
        ({"workload__agents": 0}, "workload.agents: must be at least 1"),
        ({"workload__rate": ".nan"}, "workload.rate"),
        ({"policy": "fastest"}, "'fastest' is not one of the policies"),
        ({"cluster__decode__nodes": 3}, "24 GPUs, which is not a whole number of instances of 32"),
        ({"cluster__precision": "nvfp4"}, "h800 has no nvfp4"),
        ({"cluster__decode__hardware__gpu": "{preset: null, tflops: {fp8: 1979}}"}, "give bf16 too"),
        (
            {"cluster__prefill__ep": 8},
            r"does not fit prefill's HBM: each GPU has 77.3 GB usable and needs \d+.\d GB for weights",
        ),
        (
            {"cluster__decode__hardware__buffer_gb": 1},
            "65,536 tokens x 48,068 bytes .* = 3.2 GB, but there is room for 1.0",
        ),
    ],
)
def test_a_bad_scenario_names_its_fault(settings, message):
    with pytest.raises(InputError, match=message):
        play("paper-660b", **settings)


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("", "must hold a mapping"),
        ("cluster: [", "does not parse.*line 1"),
        ("a: " + "[" * 5000, "nested too deeply"),
        ("a: &a [*a]", "nested too deeply"),
        (f"a: &a [{'0,' * 500}]\nb: [{'*a,' * 500}]", "holds over 200,000 values"),
        ("#" * 2**21, "too long"),
    ],
    ids=range(6),
)
def test_a_bad_file_is_refused(write, text, message):
    with pytest.raises(InputError, match=message):
        load_scenario(write("s.yaml", text))


def test_a_bad_name_is_told_the_rule_and_not_its_pattern():
    with pytest.raises(InputError, match=r"name: Use up to 63 letters, .* \(got 'My Fleet'\)"):
        validated(ClusterDefinition, {"name": "My Fleet"})
