import csv
import json

import pytest

from tests.support import TURNS, command, play, scenario_of
from twin.analysis.capacity import find_capacity
from twin.analysis.simulation_result import PointRun, ResultHeader, whatif_result
from twin.analysis.whatif import RunOutcome, run_point
from twin.reporting.exports import export
from twin.reporting.presentation import presentation_of
from twin.reporting.result_notes import notes

SMALL = ["paper-27b", "--set", "workload.agents=8"]


def whatif(*arguments):
    result = command("twinpath", "whatif", "run", *arguments, "--json")
    assert result.returncode == 0, result.stderr
    return json.loads(result.stdout)


def result_of(outcome, **settings):
    header = ResultHeader(name="", state="done", version="", input={}, assumptions=[], errors=[])
    run = PointRun(settings=settings, seed=0, state="done", scenario={}, outcome=outcome)
    return whatif_result(header, [run])


def test_a_sweep_runs_every_combination_and_seed_as_simulate_would(tmp_path):
    options = [
        "--policy",
        "dualpath",
        "--policy",
        "adaptive",
        "--vary",
        "cluster.decode.nodes=1,2",
        "--seeds",
        "2",
    ]
    found = whatif(*SMALL, *options, "--csv", tmp_path / "a.csv", "--html", tmp_path / "a.html")
    assert [tuple(row["settings"].values()) for row in found["rows"]] == [
        (policy, nodes) for policy in ("dualpath", "adaptive") for nodes in (1, 2)
    ]
    alone = [
        play(policy="adaptive", workload__agents=8, cluster__decode__nodes=2, seed=seed).jct_s
        for seed in (0, 1)
    ]
    jct = found["rows"][-1]["figures"]["jct_s"]
    assert jct["mean"] == pytest.approx(sum(alone) / 2)
    assert jct["high"] - jct["mean"] == pytest.approx(12.706 * abs(alone[0] - alone[1]) / 2, rel=1e-3)
    assert float(list(csv.DictReader((tmp_path / "a.csv").open()))[-1]["jct_s"]) == jct["mean"]
    assert '<script src="' not in (tmp_path / "a.html").read_text()


def test_a_point_that_does_not_fit_is_reported_beside_those_that_do():
    fits, refused = whatif(*SMALL, "--vary", "cluster.decode.hardware.buffer_gb=80,0.5")["rows"]
    assert (fits["refused"], refused["figures"]) == (None, {})
    assert "does not fit a decode node's DRAM buffer" in refused["refused"]


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ("--vary workload.agnets=1,2", "did you mean agents"),
        ("--vary workload.agents", "KEY=VALUE"),
        ("--vary seed=1,2,3,4,5,6,7,8,9 --seeds 32", "288 runs"),
        ("--fault {kind:flood}", "--fault: unknown key"),
        ("--fault x", "as in '{kind: flush, at_s: 60}'"),
        ("--cluster demo", "either a scenario or --cluster"),
    ],
)
def test_bad_input_is_named(options, message):
    result = command("twinpath", "whatif", "run", *SMALL, *options.split())
    assert (result.returncode, message in result.stderr) == (2, True), result.stderr


def test_a_steady_populations_pace_is_not_put_down_to_arrivals():
    result = play(workload__agents=2, workload__duration_s=60)
    assert result.jct_set_by == "arrivals"
    assert "the pace comes from the number of agents" in result.bottleneck


def test_capacity_of_a_generated_load_is_what_its_storage_nics_carry():
    capacity, scenario, result = find_capacity(scenario_of(policy="prefill-only", workload__tool_s=5))
    cluster = scenario.cluster
    most = cluster.prefill.hardware.storage_bytes_per_s * cluster.calibration.storage_efficiency
    each = result.read_bytes["prefill"] / result.requests.completed
    assert (capacity.key, capacity.bounded) == ("workload.agents", True)
    assert capacity.best.requests_per_s == pytest.approx(most / each, rel=0.05)


@pytest.mark.parametrize(("stamped", "key"), [(True, "workload.time_scale"), (False, "workload.rate")])
def test_capacity_of_a_trace_is_bracketed(write, stamped, key):
    rows = "".join(f"{number},60000,8,59000,,{number if stamped else ''}\n" for number in range(1500))
    trace = write("t.csv", TURNS.replace("\n", ",start_s\n") + rows)
    capacity = find_capacity(scenario_of(trace=trace, slo__ttft_s=1)).capacity
    missed = min(probe.load for probe in capacity.probes if not probe.within_slo)
    assert capacity.key == key
    assert capacity.best.load < missed <= 1.1 * capacity.best.load


def test_an_slo_that_no_load_can_meet_is_reported():
    outcome = run_point(scenario_of(slo__tpot_s=0.0001), search_capacity=True)
    assert (outcome.capacity.best, outcome.capacity.bounded) == (None, True)
    assert any("No load meets the SLO" in note for note in presentation_of(result_of(outcome)).notes)


def test_the_highest_load_is_shown_with_its_unit(write):
    rows = "".join(f"{number},60000,8,59000,\n" for number in range(200))
    outcome = run_point(scenario_of(trace=write("t.csv", TURNS + rows), slo__ttft_s=1), search_capacity=True)
    [cells] = presentation_of(result_of(outcome)).table.rows
    assert f"{outcome.capacity.best.load:,.7g} new agents a second" in cells


def test_the_pd_range_is_given_only_for_a_run_that_reads_storage(write):
    uncached = play(trace=write("t.csv", f"{TURNS}a,900,5,0,\n"))
    assert not any("P/D" in note for note in notes([uncached]))
    assert any("P/D" in note for note in notes([play(workload__agents=2)]))


def test_a_wide_table_breaks_no_label_or_figure_in_a_narrow_terminal():
    sweep = ["paper-27b", "--set", "workload.duration_s=5", "--vary", "workload.agents=4,5,6,7,8,9,10"]
    printed = command("twinpath", "whatif", "run", *sweep, COLUMNS="60").stdout
    assert "agents=10 " in printed
    assert printed.count("100.0%") >= 7


def test_text_stays_text_in_a_spreadsheet():
    result = result_of(RunOutcome(refused="-2 is no count"), name="=1+1")
    assert export(result, "csv").splitlines()[1] == "simulated,'=1+1,0,,'-2 is no count"


def test_text_stays_text_in_the_report():
    outcome = run_point(scenario_of(workload__agents=2), search_capacity=False)
    report = export(result_of(outcome, name="</script><marquee>"), "html")
    assert "&lt;/script&gt;&lt;marquee&gt;" in report
    assert "<marquee>" not in report


def test_the_json_of_a_local_run_keeps_its_keys():
    found = whatif(*SMALL)
    [row] = found["rows"]
    [run] = found["runs"]
    header = {"name", "kind", "basis", "state", "version", "input", "assumptions", "errors"}
    assert set(found) == header | {"rows", "runs"}
    assert set(row) == {"settings", "seeds", "figures", "bottleneck", "refused"}
    assert set(run) == {"settings", "seed", "state", "scenario", "outcome"}
