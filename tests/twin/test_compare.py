"""What `simulate` and `compare` show of a fleet."""

import csv
import json
import re
from itertools import islice

import pytest

from tests.support import TURNS, command, play, scenario_of
from twin.reporting.comparison import ComparedRun, Comparison
from twin.reporting.remarks import merged_remarks
from twin.reporting.result_report import html_report
from twin.simulator.run import simulate

FLEET = """
cluster:
  model: qwen3-235b-a22b
  precision: fp8
  kv_dtype: fp8
  colocated: {nodes: 16, hardware: {preset: hgx-h200, dram_cache_gb: 1024}, tp: 4, ep: 4}
  storage: none
workload:
  classes:
    - {name: people, priority: 1, trace: turns.csv, max_think_s: 30, slo: {ttft_s: 2, tpot_s: 0.04}}
    - {name: rollouts, priority: 0, preset: agent-32k, agents: 8}
"""
OWN_TURNS = TURNS + "".join(
    f"{agent},{8000 + 1000 * turn},40,{7000 + 1000 * turn if turn else 0},2\n"
    for agent in "abc"
    for turn in range(5)
)
MIXED = {"cluster__colocated": "{nodes: 1, hardware: hgx-h800}", "workload__agents": 4}


@pytest.fixture
def fleet(write):
    write("turns.csv", OWN_TURNS)
    return write("fleet.yaml", FLEET)


def comparison_of(*named):
    return Comparison([ComparedRun(name, scenario, simulate(scenario)) for name, scenario in named])


def rows_of(comparison):
    return {label: cells for section in comparison.sections() for label, *cells in section}


def twinpath(*arguments):
    result = command("twinpath", *arguments, COLUMNS="200")
    assert result.returncode == 0, result.stderr
    return result.stdout


@pytest.mark.parametrize("source", ["own", "claude-code"])
def test_a_colocated_fleet_with_two_classes_stands_beside_the_same_gpus_disaggregated(
    request, fleet, write, tmp_path, source
):
    turns = OWN_TURNS
    if source == "claude-code":
        with (request.getfixturevalue("data") / "traces/claude-code/turns.csv").open() as file:
            turns = "".join(islice(file, 600))
    trace = write("played.csv", turns)
    input_tokens = sum(int(row["input_tokens"]) for row in csv.DictReader(turns.splitlines()))
    arguments = ["compare", fleet, "h200-disaggregated", "--same-workload", "--trace", trace]

    results = json.loads(twinpath(*arguments, "--json"))
    assert [(each["gpus"], each["policy"]) for each in results] == [(128, "stock"), (128, "stock")]
    assert [list(each["requests_by_pool"]) for each in results] == [["colocated"], ["prefill", "decode"]]
    for each in results:
        people = each["classes"]["people"]
        assert (people["tokens"]["input"], people["slo"]["ttft_s"]) == (input_tokens, 2)
        assert each["requests"]["completed"] == results[0]["requests"]["submitted"]

    printed = twinpath(*arguments, "--csv", tmp_path / "a.csv", "--html", tmp_path / "a.html")
    assert re.search(r"fleet.yaml +h200-disaggregated", printed)
    assert re.search(r"GPUs +128 H200 +128 H200", printed)
    assert "different workloads" not in printed
    assert "class rollouts" in (tmp_path / "a.html").read_text()
    records = list(csv.DictReader((tmp_path / "a.csv").open()))
    assert [each["nodes"] for each in records] == ["16 colocated", "8 prefill + 8 decode"]
    for record, each in zip(records, results, strict=True):
        assert float(record["classes.people.tpot_mean_s"]) == each["classes"]["people"]["tpot_s"]["mean"]


def test_a_colocated_cluster_with_no_store_shows_nothing_of_pairs_or_storage(fleet):
    comparison = comparison_of(("fleet", scenario_of(fleet)))
    text = " ".join([*rows_of(comparison), *comparison.notes(), *comparison.defaults()])
    assert not re.search("storage|decode|P/D|retention|KV read|prefill (pool|GPUs)|prefill's", text)
    heat_map_rows = re.search(r'"y":(\["[^]]*\])', html_report(comparison).rpartition("Plotly.newPlot")[2])
    assert all("colocated" in label for label in json.loads(heat_map_rows.group(1)))


def test_each_class_is_shown_against_its_own_slo(fleet):
    comparison = comparison_of(("fleet", scenario_of(fleet, workload__classes__people__slo__tpot_s=0.001)))
    blocks = {section[0][0]: dict(section) for section in comparison.sections()}
    people, rollouts = blocks["class people"], blocks["class rollouts"]
    assert (people["  SLO on TPOT"], people["  SLO over the whole run"]) == ("mean 1 ms", "missed")
    assert (rollouts["  SLO on TPOT"], rollouts["  SLO over the whole run"]) == ("mean 50 ms", "met")
    assert people["  requests completed"] == "15"
    ends_s = {name: each.jct_s for name, each in comparison.results[0].classes.items()}
    overlap = f"people is at work for only {ends_s['people'] / ends_s['rollouts']:.0%} of that time"
    assert any(overlap in each for each in comparison.notes())


def test_a_mixed_cluster_shows_requests_by_pool_and_what_another_column_lacks():
    comparison = comparison_of(("mixed", scenario_of(**MIXED)), ("pair", scenario_of(workload__agents=4)))
    rows = rows_of(comparison)
    by_pool = comparison.results[0].requests_by_pool
    assert rows["GPUs"] == ["24 H800", "16 H800"]
    assert rows["  by the colocated pool"] == [f"{by_pool['colocated']:,}", "n/a"]
    assert rows["  by prefill and decode"][0] == f"{by_pool['decode']:,}"
    assert rows["KV read by colocated nodes"][1] == "n/a"
    assert rows["policy"] == ["stock", "dualpath"]
    assert any(each.startswith("The store delivers 7,257 GB/s") for each in comparison.defaults())
    assert any(each.startswith("pair: Each decode node has a DRAM buffer") for each in comparison.defaults())


def test_preemptions_lost_hits_and_a_cold_start_are_shown(write):
    turns = "".join(f"{agent},2000,3000,0,\n{agent},5100,5,4992,\n" for agent in range(12))
    scenario = scenario_of(
        "h200-colocated",
        trace=write("t.csv", TURNS + turns),
        cluster__colocated="{nodes: 1, tp: 8, ep: 8, kv_cache_tokens: 30000, hardware: {dram_cache_gb: 0}}",
    )
    comparison = comparison_of(("tight", scenario))
    [result] = comparison.results
    rows = rows_of(comparison)
    assert result.requests.preempted > 0
    assert rows["requests preempted"] == [str(result.requests.preempted)]
    assert rows["highest possible hit rate"] == [f"{4992 / 7100:.1%}"] != rows["prefix cache hit rate"]
    cold = comparison_of(
        ("cold", scenario_of("h200-colocated", trace=write("c.csv", f"{TURNS}a,900,5,0,\nb,900,5,0,\n")))
    )
    assert any("cold start" in note for note in cold.notes())


def test_simulate_shows_headroom_and_defaults_and_writes_its_files(tmp_path):
    result = play(workload__agents=2)
    files = ["--csv", tmp_path / "a.csv", "--html", tmp_path / "a.html"]
    printed = twinpath("simulate", "paper-27b", "--set", "workload.agents=2", *files)
    for text in printed, (tmp_path / "a.html").read_text():
        assert f"{result.headroom.load_ratio:,.1f}x this rate" in text
        assert "a DRAM buffer of 80 GB" in text
    [record] = csv.DictReader((tmp_path / "a.csv").open())
    assert (float(record["jct_s"]), "7,257 GB/s" in record["assumptions"]) == (result.jct_s, True)


def test_one_scenario_under_several_policies_gives_the_json_of_simulate():
    arguments = ["paper-27b", "--set", "workload.agents=2", "--json"]
    basic, _ = json.loads(twinpath("compare", *arguments, "--policy", "basic", "--policy", "stock"))
    assert basic == json.loads(twinpath("simulate", *arguments, "--policy", "basic"))


def test_columns_name_the_scenario_and_the_policy_and_different_workloads_are_pointed_out(write):
    first = write("a/s.yaml", "{preset: paper-27b, workload: {agents: 2}}")
    second = write("b/s.yaml", "{preset: paper-27b, workload: {agents: 3}}")
    printed = twinpath("compare", first, second, "--policy", "basic", "--policy", "stock")
    for label in f"{first}, basic: ", f"{first}, stock: ", f"{second}, basic: ", f"{second}, stock: ":
        assert label in printed
    assert "different workloads" in printed


def test_a_setting_may_name_a_class_that_only_the_first_scenario_has(fleet):
    arguments = [fleet, "h200-disaggregated", "--same-workload", "--set", "workload.classes.rollouts=none"]
    results = json.loads(twinpath("compare", *arguments, "--json"))
    assert [list(each["classes"]) for each in results] == [["people"], ["people"]]


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ("paper-27b", "nothing to compare"),
        ("paper-27b --policy basic --same-workload", "needs a second scenario"),
        ("paper-27b paper-27b", "given twice"),
        ("paper-660b paper-27b --set cluster.decode.hardware.buffer_gb=0.1", "paper-660b: "),
    ],
)
def test_a_bad_comparison_is_refused(arguments, message):
    result = command("twinpath", "compare", *arguments.split())
    assert (result.returncode, message in result.stderr) == (2, True), result.stderr


def test_a_remark_names_its_runs_unless_all_make_it():
    remarks = [["x", "y"], ["y"], ["y", "x"], ["x", "y"], ["x", "y", "z"]]
    assert merged_remarks(list("abcde"), remarks) == ["y", "a; c; d and 1 more: x", "e: z"]


def test_a_switch_that_is_set_holds_under_every_policy_of_a_sweep():
    sweep = "whatif run paper-27b --policy stock --policy dualpath --json --set workload.agents=2"
    as_oracle = command("twinpath", *sweep.split(), "--set", "policy.free_io=true")
    as_is = command("twinpath", *sweep.split())
    shares = [re.findall(r'"prefill_share": ?([\w.]+)', each.stdout) for each in (as_oracle, as_is)]
    assert set(shares[0]) == {"null"}
    assert shares[1]
    assert "null" not in shares[1]


def test_what_makes_a_comparison_of_layouts_unfair_is_in_its_table(fleet):
    shown = command("twinpath", "compare", fleet, "h200-disaggregated", "--same-workload").stdout
    assert re.search(r"DRAM cache of a node\W+1\.0\d* TB\W+512", shown)
    assert "KV cache  " not in shown


def test_a_setting_for_a_pool_that_one_scenario_lacks_says_so(fleet):
    refused = command(
        "twinpath", "compare", fleet, "h200-disaggregated", "--set", "cluster.colocated.nodes=2"
    )
    assert "h200-disaggregated: cluster.colocated: give the pool's hardware; a setting" in refused.stderr


@pytest.mark.parametrize(
    ("arguments", "is_idle"),
    [
        ("simulate paper-27b --policy stock", True),
        ("simulate paper-27b --policy dualpath", False),
        ("compare paper-27b --policy stock", True),
        ("compare paper-27b --policy stock --policy dualpath", False),
    ],
)
def test_a_setting_that_no_run_has_a_use_for_is_named(arguments, is_idle):
    key = "cluster.prefill.hardware.buffer_gb"
    done = command("twinpath", *arguments.split(), "--json", "--set=workload.agents=2", f"--set={key}=100")
    assert json.loads(done.stdout)
    assert (f"--set {key} has no effect, since stock engines have no DRAM buffer" in done.stderr) == is_idle
