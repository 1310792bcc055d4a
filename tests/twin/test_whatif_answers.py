"""A what-if opens with its answer, and its tables, charts and exports do not mislead."""

import csv
import json
from io import StringIO

import pytest

from tests.support import TURNS, play, scenario_of
from twin.analysis.capacity import find_capacity
from twin.analysis.load_scale import load_scale
from twin.analysis.observation import Observation
from twin.analysis.serving_metrics import ServingMetrics
from twin.analysis.simulation_input import resolve_request
from twin.analysis.simulation_result import PlanResult, PointRun, ResultHeader, whatif_result
from twin.analysis.uncertainty import INSIDE_FIT
from twin.analysis.whatif import run_point
from twin.reporting.exports import export
from twin.reporting.presentation import presentation_of
from twin.reporting.remarks import merged_warnings
from twin.simulator.run import simulate
from twin.specs.changes import as_given
from twin.specs.scenario import Scenario
from twin.specs.simulation_request import SimulationRequest
from twin.units import per_second, seconds

HEADER = ResultHeader(name="", state="done", version="", input={}, assumptions=[], errors=[])
OUTAGE = {"kind": "node", "node": "decode-0", "at_s": 10, "for_s": 25}
READERS = ("prefill-0", "decode-0")
BUFFER = "cluster.decode.hardware.buffer_gb"


def whatif(scenario, **asked):
    request = SimulationRequest(scenario=as_given(scenario), **asked)
    runs = [
        PointRun(
            settings=point.settings,
            seed=point.scenario.seed,
            state="done",
            scenario=point.scenario.model_dump(mode="json"),
            outcome=run_point(point.scenario, request.find_capacity),
        )
        for point in request.about(request.scenario).points()
    ]
    return whatif_result(HEADER, runs)


def steady(agents=8, duration_s=20, **settings):
    return scenario_of(workload__agents=agents, workload__duration_s=duration_s, **settings)


def column(result, heading):
    table = presentation_of(result).table
    return [row[table.headings.index(heading)] for row in table.rows]


def chart(result, title):
    return dict(presentation_of(result).charts)[title]


def records(result):
    return list(csv.DictReader(StringIO(export(result, "csv"))))


@pytest.fixture
def stamped(write):
    """Return a function that writes a trace of lone requests of several lengths, one every `gap_s`."""

    def trace_of(requests=40, gap_s=1, output_tokens=20):
        rows = [f"{n},{9000 + 3000 * (n % 7)},{output_tokens},0,,{n * gap_s}\n" for n in range(requests)]
        return write("t.csv", TURNS.replace("\n", ",start_s\n") + "".join(rows))

    return trace_of


def test_the_answer_says_what_changed_against_the_baseline():
    result = whatif(steady(), load=4, baseline=True)
    before, after = (per_second(row.mean("requests_per_s")) for row in result.rows)
    verdict = presentation_of(result).verdict
    assert verdict.startswith(f"Against the baseline, throughput rises from {before} to {after} requests")
    assert verdict.endswith("The SLO is still met.")
    assert column(result, "") == ["baseline", "with the change"]


def test_the_answer_names_the_limit_that_a_change_breaks():
    result = whatif(steady(), set={"slo.tpot_s": 0.001}, baseline=True)
    tpot = seconds(result.rows[1].mean("tpot_mean_s"))
    verdict = presentation_of(result).verdict
    assert verdict.startswith("The change makes no clear difference")
    assert verdict.endswith(f"The SLO is now missed: the mean TPOT is {tpot}, over its limit of 1 ms.")


def test_the_best_point_is_the_best_of_those_within_the_slo():
    verdict = presentation_of(whatif(steady(slo__ttft_s=1), vary={"workload.agents": [4, 16, 400]})).verdict
    assert verdict.startswith("Within the SLO, agents=16 is best, with a throughput of")
    assert verdict.endswith("for agents=4. The SLO is missed by agents=400.")


def test_no_load_and_no_slo_is_called_the_best():
    loads = presentation_of(whatif(steady(slo__ttft_s=1), vary={"load": [2, 0.5, 50]})).verdict
    assert loads.startswith("The highest load within the SLO is load=2, at ")
    assert loads.endswith("The SLO is missed by load=50.")
    limits = presentation_of(whatif(steady(), vary={"slo.ttft_s": [0.001, 4]}))
    assert limits.verdict == "The SLO is missed by slo.ttft_s=0.001."


def test_more_nodes_are_not_advised_for_a_ttft_that_the_front_end_alone_misses():
    result = simulate(steady(2, cluster__calibration__request_s=1, slo__ttft_s=0.5))
    assert "even for the quickest request, so more nodes will not help" in result.bottleneck


def test_a_value_that_is_given_twice_is_not_a_second_seed():
    result = whatif(steady(), vary={"workload.agents": [2, 4, 2]})
    assert [(row.settings["workload.agents"], row.seeds) for row in result.rows] == [(2, 1), (4, 1)]


def test_the_answer_owns_up_to_failed_requests_and_to_a_fault_that_never_came():
    dead_nics = [{"kind": "nic", "node": node, "speed": 0, "at_s": 10, "for_s": 25} for node in READERS]
    result = whatif(steady(16, 60), faults=dead_nics, baseline=True)
    failed = result.runs[1].result.requests.failed
    assert failed > 1
    assert f"{failed} requests got no answer (with the change)" in presentation_of(result).verdict
    late = whatif(steady(), faults=[{"kind": "flush", "at_s": 9999}])
    assert presentation_of(late).verdict.endswith("so this result does not show it.")
    assert column(late, "rates and latencies cover") == ["the whole run"]
    # These agents have all arrived within seconds, and are still at work a minute in.
    arriving = scenario_of(workload__agents=4, workload__rate=1)
    in_time = whatif(arriving, faults=[{"kind": "flush", "at_s": 60}])
    assert "does not show" not in presentation_of(in_time).verdict


def test_points_of_different_sizes_show_their_gpus():
    result = whatif(steady(), set={"cluster.decode.nodes": 3}, baseline=True)
    assert column(result, "GPUs") == ["16 H800", "32 H800"]


def test_a_miss_in_the_warm_up_alone_is_called_that(write):
    """The first prompt is so long that it alone takes the whole run's mean TTFT over the limit."""
    rows = [f"{n},{2000 if n else 120_000},5,0,,{20 * n}\n" for n in range(100)]
    trace = write("t.csv", TURNS.replace("\n", ",start_s\n") + "".join(rows))
    calm = simulate(scenario_of(trace=trace))
    limit_s = (calm.ttft_s.mean + calm.steady.ttft_s.mean) / 2
    result = simulate(scenario_of(trace=trace, slo__ttft_s=limit_s))
    assert result.steady.within_slo
    assert not result.slo.met
    assert result.bottleneck.startswith("The SLO is met after the warm-up, but not over the whole run")


def test_a_batch_is_judged_by_its_completion_time_unless_the_jobs_differ(write):
    batch = scenario_of(trace=write("t.csv", TURNS + "".join(f"{n},60000,5,59000,\n" for n in range(40))))
    policies = presentation_of(whatif(batch, vary={"policy": ["basic", "dualpath"]})).verdict
    assert policies.startswith("dualpath is best, with a job completion time of")
    assert "completion time" not in presentation_of(whatif(batch, vary={"load": [0.1, 1]})).verdict


def test_each_cell_of_a_search_with_no_capacity_has_its_reason(stamped):
    scenario = scenario_of(trace=stamped())
    vary = {"slo.ttft_s": [0.01, 4], "cluster.model": ["ds-27b", "deepseek-v3.2"]}
    result = whatif(scenario, vary=vary, find_capacity=True)
    none, refused, found, _ = column(result, "highest load that meets the SLO")
    assert (none, refused) == ("none meets the SLO", "cannot run")
    assert found.endswith("times the trace's speed")
    assert sum("does not fit" in note for note in presentation_of(result).notes) == 1


def test_a_search_that_no_load_satisfies_says_which_limit_is_passed(stamped):
    result = whatif(scenario_of(trace=stamped(), slo__ttft_s=0.01), find_capacity=True)
    ttft_s = result.rows[0].mean("ttft_mean_s")
    assert ttft_s > 0.1  # Spread over years, the arrivals would leave the clock too coarse to see it.
    assert presentation_of(result).verdict == (
        f"No load meets the SLO: even at the lightest, the mean TTFT is {seconds(ttft_s)}, "
        "over its limit of 10 ms."
    )
    assert chart(result, "TTFT against load")["layout"]["yaxis"]["range"][1] > ttft_s


def test_a_result_says_that_it_has_no_figures_and_why(stamped):
    result = whatif(scenario_of(trace=stamped()), set={BUFFER: 0.01})
    assert not result.has_figures
    assert presentation_of(result).verdict.startswith("This cannot run: every request is rejected")


def test_an_outage_in_the_warm_up_shows_and_its_baseline_covers_the_same_time():
    scenario = steady(duration_s=80)
    result = whatif(scenario, faults=[OUTAGE], baseline=True)
    baseline, outage = result.rows
    assert outage.mean("ttft_p99_s") == result.runs[1].result.ttft_s.p99 > 20
    assert baseline.mean("ttft_p99_s") == simulate(scenario).ttft_s.p99
    assert (baseline.after_warm_up, outage.after_warm_up) == (False, False)


def test_figures_that_leave_out_a_warm_up_are_labelled():
    result = whatif(steady())
    run = result.runs[0].result
    assert column(result, "rates and latencies cover") == ["after warm-up"]
    assert column(result, "TTFT p99") == [seconds(run.steady.ttft_s.p99)]
    assert column(result, "TTFT p99, whole run") == [seconds(run.ttft_s.p99)]
    assert column(result, "requests within the SLO, whole run") == ["100.0%"]
    assert records(result)[0]["after_warm_up"] == "True"


def test_a_result_from_before_the_labels_gets_them_too():
    [run] = whatif(steady()).runs
    older = run.model_copy(update={"outcome": run.outcome.model_copy(update={"after_warm_up": None})})
    assert column(whatif_result(HEADER, [older]), "rates and latencies cover") == ["after warm-up"]


def test_a_stamped_trace_has_the_figures_that_compare_gives(stamped):
    scenario = scenario_of(trace=stamped())
    [row] = whatif(scenario).rows
    whole = simulate(scenario)
    assert row.mean("ttft_mean_s") == whole.ttft_s.mean != whole.steady.ttft_s.mean
    assert row.mean("requests_per_s") == whole.throughput.requests_per_s


@pytest.mark.parametrize("order", [1, -1])
def test_a_search_is_presented_beside_an_ordinary_run(stamped, order):
    scenario = scenario_of(trace=stamped())
    runs = [
        whatif(scenario, find_capacity=search).runs[0].model_copy(update={"settings": {"run": name}})
        for name, search in [("search", True), ("plain", False)]
    ]
    result = whatif_result(HEADER, runs[::order])
    assert column(result, "rates and latencies cover")[::order] == ["after warm-up", "the whole run"]
    assert column(result, "capacity in requests a second")[::order][1] == "n/a"
    assert [line["name"] for line in chart(result, "TTFT against load")["data"]] == ["search"]
    assert [line["name"] for line in chart(result, "TTFT over time")["data"]] == ["plain"]
    assert "for search. Of the runs at a set load, 1 of 1 met the SLO." in presentation_of(result).verdict


def test_a_sweep_of_the_slo_draws_each_limit(stamped):
    result = whatif(scenario_of(trace=stamped()), vary={"slo.ttft_s": [1, 3]}, find_capacity=True)
    layout = chart(result, "TTFT against load")["layout"]
    assert [line["y0"] for line in layout["shapes"]] == [1, 3]
    assert layout["yaxis"]["range"][1] > 3


def test_an_overloaded_cluster_does_not_seem_to_recover():
    result = whatif(steady(agents=500, duration_s=16, policy="basic"))
    [line] = chart(result, "Request rate over time")["data"]
    assert result.runs[0].result.jct_s > 20
    assert line["x"][-1] == 16
    assert sum(line["y"][-10:]) > 0.7 * sum(line["y"][-30:-20])


def test_a_grid_has_a_line_for_each_point_and_colours_from_zero():
    vary = {BUFFER: [80, 90, 100], "cluster.decode.hardware.dram_gb_per_s": [400, 500, 600]}
    result = whatif(steady(agents=2, duration_s=5), vary=vary, baseline=True)
    lines = chart(result, "TTFT over time")["data"]
    assert len({(line["line"]["color"], line["line"]["dash"]) for line in lines}) == 10
    assert presentation_of(result).verdict.startswith("No point is clearly best: throughput is")
    title, figure = presentation_of(result).charts[0]
    [cells] = figure["data"]
    assert (cells["zmin"], len(cells["z"]), title.endswith("for the baseline")) == (0, 9, True)


@pytest.mark.parametrize(("at_s", "warnings"), [(5, 0), (20.5, 1), (900, 1)])
def test_a_fault_after_the_load_has_ended_gets_a_warning_and_no_line(at_s, warnings):
    result = whatif(steady(), faults=[{"kind": "flush", "at_s": at_s}])
    assert sum("does not show it" in note for note in presentation_of(result).notes) == warnings
    assert len(chart(result, "TTFT over time")["layout"]["shapes"]) == 1 - warnings


def test_a_fault_that_lasts_is_a_region_which_the_legend_names():
    result = whatif(steady(), faults=[{"kind": "burst", "agents": 1, "at_s": 5, "for_s": 3}])
    [region] = chart(result, "TTFT over time")["layout"]["shapes"]
    assert (region["type"], region["x0"], region["x1"]) == ("rect", 5, 8)
    assert region["name"].startswith("at 5 s: a burst")


def test_a_search_accepts_no_load_that_it_does_not_serve(stamped):
    scenario = scenario_of(trace=stamped(requests=400, output_tokens=300), slo__ttft_s=60, slo__tpot_s=1)
    capacity = find_capacity(scenario).capacity
    assert capacity.best.requests_per_s > 0.93 * capacity.best.load  # The trace has one request a second.
    assert any(probe.falls_behind and probe.ttft_s < 60 for probe in capacity.probes)


def test_a_trace_that_ends_before_the_cluster_fills_gives_a_lower_bound(stamped):
    scenario = scenario_of("h200-colocated", trace=stamped(requests=100, output_tokens=600))
    result = whatif(scenario, find_capacity=True)
    assert column(result, "capacity in requests a second")[0].startswith("at least")
    assert presentation_of(result).verdict.endswith("too short to show whether more would fit.")


def test_a_search_varies_a_set_request_rate(stamped):
    scenario = scenario_of(trace=stamped(), workload__requests_per_s=2, workload__duration_s=40)
    capacity, found, _ = find_capacity(scenario)
    assert (capacity.key, capacity.bounded) == ("workload.requests_per_s", True)
    assert found.workload.requests_per_s == pytest.approx(capacity.best.requests_per_s, rel=0.1)


def test_a_set_request_rate_is_named_as_the_pace_and_shortens_a_large_search(stamped):
    scenario = scenario_of(trace=stamped(), workload__requests_per_s=1, workload__duration_s=40)
    assert "the pace comes from the workload's request rate" in simulate(scenario).bottleneck
    scale = load_scale(scenario)
    assert [scale.scenario_at(rate).workload.duration_s for rate in (100, 8000)] == [40, 4]


def test_a_traces_seeds_differ_and_their_range_includes_the_twins_error(stamped):
    scenario = scenario_of(trace=stamped(gap_s=0))
    result = whatif(scenario, seeds=3)
    first, _, last = result.runs
    assert first.result == simulate(scenario)
    assert last.result == simulate(Scenario.model_validate(json.loads(json.dumps(last.scenario))))
    jct = result.rows[0].interval("jct_s")
    assert 0 <= jct.range_low < jct.low < jct.mean < jct.high < jct.range_high
    assert jct.range_high > (1 + INSIDE_FIT.jct) * jct.mean
    assert column(result, "job completion time")[0].endswith(f" to {seconds(jct.range_high)})")
    assert float(records(result)[0]["jct_s_range_high"]) == jct.range_high


def test_no_interval_goes_below_zero_and_no_share_above_one():
    [row] = whatif(steady(agents=2, duration_s=5, slo__ttft_s=0.15), seeds=2).rows
    assert min(each.low for each in row.figures.values() if each) == 0
    assert row.interval("slo_attainment").high <= 1


def test_a_slow_trace_shows_its_rates(stamped):
    result = whatif(scenario_of(trace=stamped(requests=10, gap_s=100_000)))
    assert column(result, "requests a second") == ["0.000011"]
    assert column(result, "output tokens a second") == ["0.00022"]


def test_the_exports_of_a_cancelled_what_if_say_so():
    done, other = whatif(steady(agents=2, duration_s=5), vary={"seed": [0, 1]}).runs
    runs = [done, other.model_copy(update={"state": "cancelled", "outcome": None})]
    result = whatif_result(HEADER.model_copy(update={"state": "cancelled"}), runs)
    assert "cancelled when 1 of its 2 runs had finished" in export(result, "html")
    assert [record["state"] for record in records(result)] == ["cancelled", "cancelled"]
    assert column(result, "requests a second")[1] == "cancelled"


def test_the_csv_of_a_failed_plan_says_why():
    header = HEADER.model_copy(update={"state": "failed", "errors": ["no layout fits"]})
    [record] = records(PlanResult(**dict(header), answer=None))
    assert (record["state"], "no layout fits" in record["reason"]) == ("failed", True)


def test_warnings_that_differ_only_in_their_figures_are_given_once():
    warnings = [["The h200 waits 900 ms at 93%."], ["The h200 waits 1.2 s at 99%."], ["The h100 is idle."]]
    assert merged_warnings(["a", "b", "c"], warnings) == [
        "a; b: The h200 waits 900 ms to 1.2 s at 93% to 99%.",
        "c: The h100 is idle.",
    ]


def test_a_sweep_near_saturation_warns_once_and_says_what_to_do():
    result = whatif(steady(duration_s=8, policy="basic"), vary={"workload.agents": [150, 300]})
    [warning] = [note for note in presentation_of(result).notes if "Near saturation" in note]
    assert "lower the load" in warning


def test_simulate_warns_of_a_speed_with_no_trace():
    result = play(workload__agents=1, workload__duration_s=2, workload__time_scale=2)
    assert any("time_scale has no effect" in warning for warning in result.warnings)


@pytest.mark.parametrize(
    ("asked", "first"),
    [
        ({}, "That rate takes 2,436 agents."),
        ({"set": {"workload.agents": 4800}}, "has 4,800 agents at work"),
        ({"load": 2}, "has 4,872 agents at work"),
        ({"find_capacity": True}, "chooses its own number of agents"),
    ],
)
def test_a_live_clusters_agents_are_not_passed_off_as_the_what_ifs(asked, first):
    assumptions = ["That rate takes 2,436 agents."]
    observation = Observation(scenario=steady(2436), measured=ServingMetrics(), assumptions=assumptions)
    assert first in resolve_request(SimulationRequest(cluster="c", **asked), observation, None).assumptions[0]
