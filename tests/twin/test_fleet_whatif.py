"""What-ifs and capacity searches on colocated pools, on clusters with no store, and with classes."""

import csv
import json

import pytest

from tests.support import TURNS, command, play, scenario_of
from twin.analysis.capacity import find_capacity
from twin.analysis.load_scale import load_scale
from twin.analysis.run_size import expected_requests, scale_down, steady_scenario
from twin.analysis.simulation_result import PointRun, ResultHeader, WhatIfResult, whatif_result
from twin.analysis.whatif import run_point
from twin.errors import InputError
from twin.reporting.presentation import presentation_of
from twin.specs.scenario import Scenario

ONE_NODE = """
preset: h200-colocated
cluster: {colocated: {nodes: 1}}
workload:
  classes:
    - {name: people, priority: 1, trace: turns.csv, rate: 0.5, slo: {ttft_s: 2, tpot_s: 0.02}}
    - {name: rollouts, preset: agent-32k, agents: 8, duration_s: 90, slo: {ttft_s: 60, tpot_s: 1}}
"""
PEOPLES_TURNS = TURNS + "".join(f"{agent},4000,50,0,\n{agent},4500,50,4032,1\n" for agent in range(40))


@pytest.fixture
def fleet(write):
    write("turns.csv", PEOPLES_TURNS)
    return write("fleet.yaml", ONE_NODE)


def whatif(*arguments):
    result = command("twinpath", "whatif", "run", *arguments, "--json")
    assert result.returncode == 0, result.stderr
    return WhatIfResult.model_validate(json.loads(result.stdout))


def presented(*outcomes):
    header = ResultHeader(name="", state="done", version="", input={}, assumptions=[], errors=[])
    runs = [
        PointRun(settings={"run": number}, seed=0, state="done", scenario={}, outcome=outcome)
        for number, outcome in enumerate(outcomes)
    ]
    return presentation_of(whatif_result(header, runs))


def column(table, heading):
    return [row[table.headings.index(heading)] for row in table.rows]


def test_a_sweep_says_whether_the_rollouts_hurt_the_people(fleet, tmp_path):
    sweep = "workload.classes.rollouts=none,{},{agents: 160}"
    result = whatif(fleet, "--vary", sweep, "--csv", tmp_path / "a.csv")
    alone, beside_few, beside_many = (row.mean("tpot_mean_s", "people") for row in result.rows)
    assert alone < beside_few < 0.02 < beside_many
    assert beside_few == play(fleet).classes["people"].steady.tpot_s.mean

    presentation = presentation_of(result)
    people = presentation.class_tables["Class people: priority 1, mean TTFT up to 2 s and TPOT up to 20 ms"]
    _, rollouts = presentation.class_tables.values()
    assert column(people, "") == ["rollouts=none", "rollouts unchanged", "rollouts={agents: 160}"]
    assert column(people, "SLO") == ["met", "met", "missed"]
    assert column(rollouts, "SLO") == ["n/a", "met", "met"]
    assert "job completion time" not in rollouts.headings  # They run for a fixed time.
    bars = dict(presentation.charts)["TPOT mean of each class"]["data"]
    assert [each["y"][0] for each in bars] == [alone, beside_few, beside_many]

    records = list(csv.DictReader((tmp_path / "a.csv").open()))
    assert float(records[2]["classes.people.tpot_mean_s"]) == beside_many
    assert records[0]["classes.rollouts.ttft_mean_s"] == ""
    assert list(records[0])[-2:] == ["bottleneck", "refused"]
    assert "prefill_share" not in records[0]


def test_seeds_give_each_class_an_interval(fleet):
    [row] = whatif(fleet, "--seeds", "2").rows
    ttfts_s = [play(fleet, seed=seed).classes["rollouts"].steady.ttft_s.mean for seed in (0, 1)]
    interval = row.interval("ttft_mean_s", "rollouts")
    assert interval.mean == pytest.approx(sum(ttfts_s) / 2)
    assert interval.low < min(ttfts_s)


def test_one_file_is_swept_from_colocated_to_disaggregated(write):
    pool = "{nodes: 1, hardware: hgx-h800}"
    both = write("s.yaml", f"{{preset: paper-27b, cluster: {{colocated: {pool}}}, workload: {{agents: 4}}}}")
    result = whatif(
        both, "--vary", "cluster={prefill: none, decode: none, storage: none},{colocated: none},{}"
    )
    presentation = presentation_of(result)
    table = presentation.table
    assert column(table, "GPUs") == ["8 H800", "16 H800", "24 H800"]
    assert column(table, "policy") == ["stock", "dualpath", "stock"]
    assert column(table, "KV read by prefill")[0] == "n/a"
    assert column(table, "requests served colocated")[:2] == ["n/a", "n/a"]
    assert any(
        each.startswith("{colocated: none}: Each decode node has a DRAM") for each in presentation.defaults
    )


def test_several_classes_play_their_own_traces_here_but_not_on_a_server(write, exporter):
    write("a.csv", f"{TURNS}a,900,5,0,\n")
    write("b.csv", f"{TURNS}b,700,5,0,\n")
    classes = "[{name: a, trace: a.csv}, {name: b, trace: b.csv}]"
    scenario = write("s.yaml", f"{{preset: h200-colocated, workload: {{classes: {classes}}}}}")
    [run] = whatif(scenario).runs
    assert [each.tokens["input"] for each in run.result.classes.values()] == [900, 700]
    refused = command("twinpath", "whatif", "run", scenario, "--server", exporter("").url)
    assert (refused.returncode, "a server takes one" in refused.stderr) == (2, True), refused.stderr


def test_every_points_warnings_are_shown(write):
    lone, together = (
        write(f"{count}.csv", TURNS + "".join(f"{n},900,5,0,\n" for n in range(count))) for count in (1, 4)
    )
    outcomes = [run_point(scenario_of("h200-colocated", trace=each), False) for each in (lone, together)]
    assert any(
        note.startswith("1: This result is dominated by a cold") for note in presented(*outcomes).notes
    )


@pytest.mark.parametrize(
    ("name", "pools"),
    [
        ("h200-colocated", "{colocated: {nodes: 1}}"),
        ("h200-disaggregated", "{prefill: {nodes: 1}, decode: {nodes: 1}}"),
    ],
)
def test_the_capacity_of_a_cluster_with_no_store_is_bracketed(name, pools):
    capacity, _, result = find_capacity(scenario_of(name, cluster=pools))
    assert (capacity.key, capacity.bounded, result.steady.within_slo) == ("workload.agents", True, True)
    assert capacity.best.requests_per_s > 1


def test_capacity_scales_all_classes_until_one_misses_its_own_slo(fleet):
    outcome = run_point(scenario_of(fleet), search_capacity=True)
    capacity = outcome.capacity
    missed = next(point for point in capacity.probes if not point.within_slo)
    assert capacity.best.load < missed.load <= 1.1 * capacity.best.load
    assert {name: each.within_slo for name, each in missed.classes.items()} == {
        "people": False,
        "rollouts": True,
    }
    assert missed.tpot_s < scenario_of(fleet).slo.tpot_s  # The scenario's own SLO would have allowed more.

    presentation = presented(outcome)
    assert column(presentation.table, "highest load that meets the SLO")[0].endswith(
        "times each class's load"
    )
    assert "With more load, the SLO is first missed by people." in presentation.notes
    charts = dict(presentation.charts)
    assert charts["TPOT of people against load"]["layout"]["shapes"][0]["y0"] == 0.02
    assert charts["TPOT of rollouts against load"]["layout"]["shapes"][0]["y0"] == 1


@pytest.mark.parametrize("duration_s", ["null", 90])
def test_a_population_stays_at_work_while_the_other_classes_arrive(fleet, duration_s):
    scenario = scenario_of(
        fleet, workload__classes__people__rate=0.01, workload__classes__rollouts__duration_s=duration_s
    )
    scale = load_scale(scenario)
    people, rollouts = scale.scenario_at(2).workload.classes
    assert (people.rate, rollouts.agents) == (0.02, 16)
    assert rollouts.duration_s == pytest.approx(40 / 0.02, rel=0.4)
    assert scale.scenario_at(1).workload.classes[1].duration_s == pytest.approx(2 * rollouts.duration_s)


def test_classes_that_no_load_satisfies_end_the_search(fleet):
    capacity = find_capacity(scenario_of(fleet, workload__classes__people__slo__tpot_s=0.0001)).capacity
    assert (capacity.best, capacity.probes[0].load) == (None, 0.001)


@pytest.mark.parametrize(
    ("setting", "message"),
    [
        ({"workload__classes__people__rate": "null"}, "workload.classes.people.rate=0.1"),
        ({"workload__classes__rollouts__agents": 500_000}, "over 10,000,000 requests at each load"),
    ],
)
def test_classes_whose_load_cannot_be_searched_are_refused(fleet, setting, message):
    with pytest.raises(InputError, match=message):
        find_capacity(scenario_of(fleet, **setting))


def test_the_size_of_a_run_counts_every_class(fleet):
    assert expected_requests(scenario_of(fleet), trace_requests=80) == 80 + 8 * 90


def test_classes_keep_their_shares_in_a_steady_or_a_smaller_copy():
    classes = "[{name: a, preset: agent-32k, agents: 100}, {name: b, preset: agent-64k, agents: 300}]"
    steady = steady_scenario(scenario_of("h200-colocated", workload__classes=classes), 80, cycle_s=10)
    assert [(each.agents, each.duration_s) for each in steady.workload.classes] == [(200, 100), (600, 100)]
    smaller = scale_down(steady, 4).scenario
    assert [each.agents for each in smaller.workload.classes] == [50, 150]


def test_a_benchmarks_clients_are_scaled_like_any_other_agents(fleet):
    benchmark = (
        "{preset: null, duration_s: null, benchmark: {input_tokens: 900, output_tokens: 50, requests: 16}}"
    )
    scenario = load_scale(scenario_of(fleet, workload__classes__rollouts=benchmark)).scenario_at(4)
    _, rollouts = Scenario.model_validate(scenario.model_dump()).workload.classes
    assert (rollouts.agents, rollouts.benchmark.requests) == (32, None)
