"""Every setting of a request takes effect or is refused, and its baseline has none of them."""

import json

import pytest

from tests.support import TURNS, command, play, scenario_of
from twin import catalog
from twin.analysis.refusals import require_some_point_fits
from twin.analysis.run_size import require_affordable
from twin.analysis.whatif import run_point
from twin.errors import InputError, validated
from twin.reporting.whatif_title import title_of
from twin.specs.changes import as_given
from twin.specs.idle_keys import idle_keys
from twin.specs.setting_keys import setting_keys, value_at
from twin.specs.simulation_request import SimulationRequest

OBSERVED = {"prompt_tokens": [[100, 900, 1]], "output_tokens": [[5, 50, 1]], "hit_rate": 0.5}
LIVE = {"preset": "paper-27b", "workload": {"preset": None, "observed": OBSERVED, "duration_s": 60}}
BENCHMARK = {"preset": None, "agents": 4, "benchmark": {"input_tokens": 9, "output_tokens": 9, "requests": 8}}
CLASSES = [
    {"name": "people", "trace": "t.csv", "rate": 0.5},
    {"name": "rollouts", "preset": "agent-32k", "agents": 4},
]


def points_of(scenario="paper-27b", played=None, **request):
    request = validated(SimulationRequest, {"scenario": scenario, **request})
    return request.about(request.scenario, played).points()


def with_workload(workload):
    return as_given(scenario_of()) | {"preset": None, "workload": workload}


def test_the_baseline_comes_first_and_has_none_of_the_changes():
    baseline, *others = points_of(
        baseline=True,
        load=2,
        set={"cluster.kv_dtype": "fp8"},
        vary={"policy": ["basic", "adaptive"]},
        faults=[{"kind": "flush"}],
    )
    assert (baseline.is_baseline, baseline.scenario) == (True, scenario_of())
    assert [(each.scenario.workload.agents, len(each.scenario.faults)) for each in others] == [(2048, 1)] * 2


def test_a_what_if_that_changes_nothing_is_its_own_baseline():
    assert len(points_of(baseline=True)) == 1


@pytest.mark.parametrize(
    ("workload", "doubled"),
    [
        ({"preset": "agent-32k", "agents": 5}, {"agents": 10}),
        ({"preset": "agent-32k", "agents": 5, "rate": 0.2}, {"agents": 5, "rate": 0.4}),
        ({"trace": "t.csv"}, {"trace_load": 2}),
        ({"trace": "t.csv", "rate": 3}, {"rate": 6, "trace_load": 1}),
        ({"trace": "t.csv", "requests_per_s": 3, "duration_s": 60}, {"requests_per_s": 6}),
        (BENCHMARK, {"agents": 8, "benchmark.requests": 16}),
        ({"classes": CLASSES}, {"classes.people.rate": 1, "classes.rollouts.agents": 8}),
    ],
)
def test_load_is_a_multiple_for_every_kind_of_workload(workload, doubled):
    [point] = points_of(with_workload(workload), load=2)
    assert {key: value_at(point.scenario, f"workload.{key}") for key in doubled} == doubled


def test_load_can_be_swept_and_multiplies_a_swept_key():
    points = points_of(vary={"workload.agents": [10, 20], "load": [1, 1.5]}, load=2)
    assert [point.scenario.workload.agents for point in points] == [20, 30, 40, 60]


def test_a_scenario_keeps_its_pace_when_its_trace_is_uploaded():
    points = points_of(with_workload({"trace": "a.csv", "rate": 3}), "b.csv", baseline=True, load=2)
    found = [(point.scenario.workload.trace, point.scenario.workload.rate) for point in points]
    assert found == [("b.csv", 3), ("b.csv", 6)]


def test_only_later_seeds_resample_a_trace():
    points = points_of(with_workload({"classes": CLASSES}), seeds=2)
    found = [[each.resample for each in point.scenario.workload.classes] for point in points]
    assert found == [[False, False], [True, False]]


@pytest.mark.parametrize(
    ("asked", "key", "values"),
    [
        ({"set": {"policy.beta_s": 9}, "vary": {"policy": ["basic", "adaptive"]}}, "policy.beta_s", [9, 9]),
        ({"vary": {"policy.beta_s": [8, 9], "policy": ["adaptive"]}}, "policy.beta_s", [8, 9]),
        ({"set": {"policy.beta_s": 9, "policy": "adaptive"}}, "policy.beta_s", [9]),
        ({"set": {"policy.keep_s": 9}, "vary": {"policy": ["basic", "adaptive"]}}, "policy.keep_s", [9, 9]),
        (
            {
                "set": {"cluster.decode.hardware.buffer_gb": 99},
                "vary": {"cluster.decode.hardware": ["hgx-h200", "hgx-b200"]},
            },
            "cluster.decode.hardware.buffer_gb",
            [99, 99],
        ),
    ],
)
def test_a_setting_inside_a_preset_holds_in_any_order(asked, key, values):
    assert [value_at(point.scenario, key) for point in points_of(**asked)] == values


def test_a_setting_does_not_put_back_a_part_that_a_point_removes():
    points = points_of(vary={"cluster.storage": ["none", {}], "cluster.storage.gb_per_s": [50]})
    assert [point.scenario.cluster.store is None for point in points] == [True, False]


@pytest.mark.parametrize(
    ("asked", "message"),
    [
        ({"scenario": LIVE, "set": {"workload.time_scale": 2}}, "time_scale would have no effect.*no trace"),
        ({"scenario": LIVE, "vary": {"workload.time_scale": [1, 2]}}, "time_scale would have no effect"),
        ({"set": {"policy.keep_s": 5}, "vary": {"policy": ["basic", "dualpath"]}}, "keep_in is none"),
        ({"vary": {"cluster.prefill.hardware.dram_cache_gb": [1, 2]}}, "set policy.local_cache=true"),
        ({"scenario": "h200-colocated", "set": {"policy.second_path": True}}, "no prefill and decode"),
        ({"set": {"seed": 1}, "vary": {"seed": [2, 3]}}, "both set and varied"),
        ({"load": 2, "find_capacity": True}, "chooses the load itself"),
        ({"vary": {"workload.agents": [1, 2]}, "find_capacity": True}, "the capacity search varies it"),
        ({"load": 2, "plan": {"gpus": 16}}, "a plan takes no baseline or load"),
        ({"vary": {"load": [1, 0]}}, "load"),
    ],
)
def test_a_setting_with_no_effect_is_refused(asked, message):
    with pytest.raises(InputError, match=message):
        points_of(**asked)


def test_a_setting_that_repeats_the_starting_point_is_no_mistake():
    assert len(points_of(set={"workload.time_scale": 1, "policy.keep_s": 30})) == 1


@pytest.mark.parametrize(
    ("start_s", "setting", "message"),
    [("7", "rate", "the trace has timestamps"), ("", "time_scale", "the trace has no timestamps")],
)
def test_a_pace_that_the_trace_overrules_is_refused(write, start_s, setting, message):
    trace = write("t.csv", TURNS.replace("\n", ",start_s\n") + f"a,900,5,0,,{start_s}\n")
    assert message in run_point(scenario_of(trace=trace, **{f"workload__{setting}": 2}), False).refused


@pytest.mark.parametrize("name", ["paper-27b", "h200-colocated", "h200-disaggregated"])
def test_the_keys_that_are_called_idle_change_no_figure(name):
    small = {"workload__agents": 12, "workload__duration_s": 20}
    scenario = scenario_of(name, **small)
    words = {"read_by": "finish-time", "loading": "layerwise", "keep_in": "dram", "copy_with": "cuda"}
    changes = {}
    for key in idle_keys(scenario):
        value = value_at(scenario, key)
        other = not value if isinstance(value, bool) else 0.5 if value == 0.8 or "share" in key else 2
        changes[key] = words.get(key.removeprefix("policy."), other)
    before = play(name, **small)
    after = play(name, **small, **changes)
    assert (after.ttft_s, after.tpot_s, after.throughput) == (before.ttft_s, before.tpot_s, before.throughput)


@pytest.mark.parametrize("workload", [{"preset": "agent-32k"}, BENCHMARK, {"classes": CLASSES}])
@pytest.mark.parametrize("cluster", ["paper-27b", "h200-colocated"])
def test_every_offered_key_is_described_and_can_be_set_to_its_value(cluster, workload):
    start = as_given(scenario_of(cluster)) | {"preset": None, "workload": workload}
    [point] = points_of(start)
    keys = setting_keys(point.scenario)
    assert [each.key for each in keys if not each.description] == []
    values = {each.key: each.value for each in keys if "calibration." not in each.key}
    for half in (dict(list(values.items())[:50]), dict(list(values.items())[50:])):
        [again] = points_of(start, set=json.loads(json.dumps(half)))
        assert {key: value_at(again.scenario, key) for key in half if key.startswith("workload")} == {
            key: value_at(point.scenario, key) for key in half if key.startswith("workload")
        }


def test_the_offered_keys_are_those_that_apply():
    keys = {each.key: each.value for each in setting_keys(scenario_of("h200-colocated"))}
    assert (keys["cluster.colocated.nodes"], keys["cluster.colocated.hardware"]) == (16, "hgx-h200")
    assert not {"cluster.decode.nodes", "policy.second_path", "workload.time_scale"} & set(keys)


def test_every_policy_has_a_line_that_describes_it():
    lines = catalog.descriptions("policies")
    assert list(lines) == list(catalog.entries("policies"))
    assert all(20 < len(line) <= 100 for line in lines.values())


def test_a_what_if_is_refused_at_once_only_if_no_point_fits():
    key = "cluster.decode.hardware.buffer_gb"
    require_some_point_fits(points_of(vary={key: [0.5, 80]}))
    with pytest.raises(InputError, match=r"none of the points can run.*DRAM buffer"):
        require_some_point_fits(points_of(vary={key: [0.5, 0.6]}, baseline=True))


@pytest.mark.parametrize(
    ("asked", "title"),
    [
        ({}, "paper-27b"),
        (
            {"load": 2, "set": {"cluster.kv_dtype": "fp8"}, "faults": [{"kind": "flush", "at_s": 60}]},
            "paper-27b with 2 times the load, kv_dtype=fp8 and the cache flushed at 60 s",
        ),
        (
            {"find_capacity": True, "vary": {"policy": ["basic", "dualpath"]}},
            "Capacity of paper-27b, comparing policy=basic, dualpath",
        ),
        ({"set": {"cluster.model": catalog.entry("models", "qwen3-32b")}}, "paper-27b with new model"),
    ],
)
def test_a_title_says_what_was_asked(asked, title):
    assert title_of(SimulationRequest(scenario="paper-27b", **asked)) == title


def test_the_command_lines_baseline_has_none_of_its_settings(write):
    write("t.csv", TURNS + "a,900,5,0,\nb,900,5,0,\n")
    scenario = write(
        "s.yaml", "{preset: paper-27b, workload: {preset: null, agents: 1024, trace: t.csv, rate: 1}}"
    )
    options = ["--set", "cluster.kv_dtype=fp8", "--load", "3", "--baseline", "--json"]
    found = json.loads(command("twinpath", "whatif", "run", scenario, *options).stdout)
    scenarios = [run["scenario"] for run in found["runs"]]
    assert [(each["cluster"]["kv_dtype"], each["workload"]["rate"]) for each in scenarios] == [
        ("mixed", 1),
        ("fp8", 3),
    ]
    assert found["name"].endswith("s.yaml with 3 times the load and kv_dtype=fp8")


def test_a_burst_at_one_point_does_not_count_against_the_others():
    burst = [{"kind": "burst", "agents": 50_000}]
    with_burst, calm = points_of(set={"workload.agents": 8}, vary={"faults": [burst, []]})
    require_affordable([calm, with_burst, *[calm] * 40], trace_requests=0, find_capacity=False)
    with pytest.raises(InputError, match="requests in all"):
        require_affordable([calm, *[with_burst] * 40], trace_requests=0, find_capacity=False)
