import csv
import json
import re
from io import StringIO

import pytest

import twin
from benchmarks.planner import candidates_of
from tests.support import TURNS, command, scenario_of
from twin.analysis.planner.effort import share_of_searches
from twin.analysis.planner.hardware_search import HardwareSearch
from twin.analysis.planner.search import plan
from twin.analysis.simulation_result import PlanResult
from twin.analysis.sizing import demand
from twin.analysis.sizing.design import gpus_of
from twin.analysis.sizing.formulas import TurnSample
from twin.cost.memory import MemoryLimits
from twin.errors import InputError
from twin.reporting.exports import export
from twin.reporting.presentation import presentation_of
from twin.specs.prices import HardwareOffer
from twin.specs.scenario import Scenario
from twin.specs.sizing import PlannerInput


@pytest.fixture(autouse=True, scope="module")
def short_runs():
    """These workloads have no long tails, so a third of the usual requests gives steady means."""
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(demand, "RUN_REQUESTS", 2000)
        yield


@pytest.fixture(scope="module")
def shares_reported():
    return []


@pytest.fixture(scope="module")
def planned(short_runs, shares_reported):
    offers = [{"hardware": "hgx-h200", "gpu_hour": price} for price in (3, 3.1)]
    goal = PlannerInput(scenario=scenario_of("paper-qwen32b"), gpus=24, offers=offers)
    answer = plan(goal, shares_reported.append)
    return PlanResult(name="", state="done", version="", input={}, assumptions=[], errors=[], answer=answer)


def test_every_screened_layout_is_valid_within_budget_and_holds_the_longest_request():
    candidates = candidates_of(scenario_of("paper-qwen32b", cluster__decode__hardware="hgx-h100"), 32)
    scenarios = [Scenario.model_validate(candidates.design(at).model_dump()) for at in range(len(candidates))]
    for each in scenarios:
        MemoryLimits(each.cluster, each.policy).require(65536)
        assert gpus_of(each.cluster) <= 32

    def tps_of(role):
        return {each.cluster.pool(role).tp for each in scenarios if role in each.cluster.pools}

    assert tps_of("decode") == tps_of("colocated") == {2, 4, 8}  # 80 GB alone cannot hold 64K tokens
    assert tps_of("prefill") == {1, 2, 4, 8}


def test_the_answer_is_a_front_with_the_best_of_each_kind_of_pools(planned):
    answer = planned.answer
    best = answer.best
    assert answer.too_close_to_call
    assert re.search(rf"^{best.gpus} GPUs .* for {3 * best.gpus}.00 an hour", answer.verdict)
    assert best.cost_per_million_tokens == pytest.approx(
        3 * best.gpus / best.output_tokens_per_s * 1e6 / 3600
    )
    for key in "cost_per_hour", "requests_per_s":
        assert [getattr(each, key) for each in answer.front] == sorted(
            {getattr(each, key) for each in answer.front}
        )
    assert {tuple(each.sides) for each in answer.by_pools} == {("colocated",), ("prefill", "decode")}


def test_progress_only_rises_from_the_start_to_the_end(planned, shares_reported):
    assert shares_reported == sorted(shares_reported)
    assert shares_reported[0] < 0.01
    assert 0.9 < shares_reported[-1] <= 1


def test_the_rows_whole_runs_have_more_of_the_progress_in_a_larger_plan():
    scenario = scenario_of("gb200-qwen3-235b")
    offer = HardwareOffer(hardware=scenario.cluster.pool("decode").hardware)
    sample = TurnSample(demand.Demand(scenario))

    def share_at(**goal):
        search = HardwareSearch(PlannerInput(scenario=scenario, pools=["colocated"], **goal), offer, sample)
        return share_of_searches([search], sample.demand)

    assert share_at(gpus=16) > 0.85
    assert share_at(gpus=2048) < 0.65
    assert share_at(gpus=2048, requests_per_s=20) > 0.85


def test_every_row_has_the_same_requests_and_the_latencies_of_its_own_rate(planned):
    rows = planned.answer.shortlist
    assert len({round(row.output_tokens_per_s / row.requests_per_s, 6) for row in rows}) == 1
    for row in planned.answer.by_pools:
        steady = twin.simulate(Scenario.model_validate(row.scenario)).steady
        assert steady.within_slo
        assert steady.requests_per_s == pytest.approx(row.requests_per_s, rel=0.03)
        assert steady.output_tokens_per_s == pytest.approx(row.output_tokens_per_s, rel=0.06)
        assert (steady.ttft_s.mean, steady.tpot_s.mean) == (row.ttft_s, row.tpot_s)
        assert 0 < row.requests_per_s_range.low < 0.9 * row.requests_per_s


def test_the_table_and_the_csv_hold_the_same_rows_and_mark_the_winner(planned):
    result = planned
    table = presentation_of(result).table
    rows = list(csv.DictReader(StringIO(export(result, "csv"))))
    hourly = table.headings.index("cost an hour")
    assert [float(row["cost_per_hour"]) for row in rows] == pytest.approx(
        [float(row[hourly]) for row in table.rows]
    )
    assert [row["best"] == "True" for row in rows] == [row[0].endswith("(best)") for row in table.rows]
    assert result.answer.shortlist[table.marked_row] == result.answer.best
    assert all(each in result.answer.shortlist for each in result.answer.by_hardware)


def test_the_written_scenario_reproduces_the_best_row(tmp_path):
    out = tmp_path / "out"
    printed = command("twinpath", "plan", "paper-qwen32b", "--gpus", 8, "--json", "--out", out).stdout
    best = json.loads(printed)["answer"]["best"]
    steady = json.loads(command("twinpath", "simulate", out / "scenario.yaml", "--json").stdout)["steady"]
    assert steady["ttft_s"]["mean"] == best["ttft_s"]
    assert steady["requests_per_s"] == pytest.approx(best["requests_per_s"], rel=0.03)
    assert {"manifest.yaml", "vllm.sh"} <= {path.name for path in out.iterdir()}


def test_a_target_is_met_with_headroom_in_whole_racks():
    goal = {"scenario": scenario_of("gb200-qwen3-235b"), "requests_per_s": 40, "draft_tokens": [1]}
    nodes, racks = (
        plan(PlannerInput(whole_racks=each, pools=["disaggregated"], **goal)).best for each in (False, True)
    )
    assert min(nodes.requests_per_s, racks.requests_per_s) >= 40
    assert (nodes.gpus < 32, racks.gpus) == (True, 72)


def test_a_trace_s_longest_request_rules_layouts_out(write):
    trace = write("t.csv", TURNS + "a,2000,50,1000,\n" * 200 + "b,4200000,50,0,\n")
    with pytest.raises(twin.InputError, match="4,200,050 tokens"):
        plan(PlannerInput(scenario=scenario_of("paper-qwen32b", trace=trace), gpus=16))


def test_a_trace_is_replayed_so_that_its_breaks_earn_a_larger_cache(write):
    turns = [
        f"s{s},30000,50,{29500 * bool(t)},{600 if t % 4 == 2 else 2}\n" for s in range(20) for t in range(40)
    ]
    trace = write("t.csv", TURNS + "".join(turns))
    scenario = scenario_of("h200-colocated", trace=trace)
    small, free = (
        plan(PlannerInput(scenario=scenario, gpus=8, pools=["colocated"], dram_cache_gb=sizes)).best
        for sizes in ([0], [0, 4000])
    )
    assert free.scenario["workload"]["trace"] == str(trace)
    assert (free.dram_cache_gb, small.dram_cache_gb) == (4000, 0)
    assert free.hit_rate > small.hit_rate + 0.1
    assert free.requests_per_s > 1.5 * small.requests_per_s


def test_a_buffer_that_fills_is_made_larger():
    goal = {"scenario": scenario_of("paper-qwen32b"), "gpus": 16, "pools": ["disaggregated"]}
    small, free = (plan(PlannerInput(buffer_gb=sizes, **goal)).best for sizes in ([18], [18, 320]))
    assert (small.buffer_gb, free.buffer_gb) == (18, 320)
    assert free.requests_per_s > small.requests_per_s


def test_a_layout_that_nearly_fills_hbm_and_a_gpu_outside_the_fit_carry_their_caveats():
    settings = {"cluster__precision": "bf16", "cluster__calibration": "dualpath-paper"}
    chat = "{prompt_tokens: [[500, 600, 1]], output_tokens: [[50, 60, 1]], hit_rate: 0}"
    scenario = scenario_of("h200-colocated", workload__preset="null", workload__observed=chat, **settings)
    offers = [{"hardware": {"preset": "hgx-h20", "gpu": {"hbm_gib": 68}}}]
    best = plan(PlannerInput(scenario=scenario, gpus=8, offers=offers)).best
    assert any("weights fill" in caveat for caveat in best.caveats)
    assert any("h20 is outside what was fitted" in caveat for caveat in best.caveats)


def test_stock_plans_have_no_buffers_or_layer_blocks_to_blame():
    answer = plan(PlannerInput(scenario=scenario_of("paper-660b", "stock"), gpus=32))
    assert answer.shortlist
    for deployment in answer.shortlist:
        assert not re.search("buffer|submitting", deployment.bottleneck)
    assert any("7,257 GB/s" in each for each in answer.assumptions)
    assert not any("buffer" in each for each in answer.assumptions)


def test_each_class_is_planned_for_with_its_own_slo_and_its_share_of_the_requests():
    classes = (
        "[{name: a, preset: agent-32k, requests_per_s: 3, duration_s: 9, slo: {tpot_s: 0.015}},"
        " {name: b, preset: agent-32k, requests_per_s: 1, duration_s: 9}]"
    )
    best = plan(PlannerInput(scenario=scenario_of(workload__classes=classes), gpus=8)).best
    result = twin.simulate(Scenario.model_validate(best.scenario))
    assert result.classes["a"].steady.tpot_s.mean <= 0.015
    assert result.classes["a"].requests.completed == pytest.approx(
        3 * result.classes["b"].requests.completed, abs=3
    )


@pytest.mark.parametrize(
    ("options", "message"),
    [
        (["--policy", "dualpath"], "nowhere to cache a prefix"),
        (["--storage-nics", "2"], "no storage NICs to choose"),
        (["--buffer-gb", "100"], "none of these policies has DRAM buffers"),
        (["--policy", "adaptive", "--pools", "colocated"], "needs prefill and decode pools"),
        (["--storage-nic-price", "1"], "needs the price of a GPU-hour"),
        (["--pools", "both"], "--pools"),
    ],
)
def test_what_the_planner_cannot_plan_is_refused(options, message):
    result = command("twinpath", "plan", "h200-colocated", "--gpus", "16", *options)
    assert (result.returncode, message in result.stderr) == (2, True), result.stderr


@pytest.mark.parametrize(
    ("goal", "reason"),
    [
        ({"gpus": 3}, "whole nodes. Allow at least 8 "),
        ({"gpus": 8, "pools": ["disaggregated"]}, "at least 16 "),
    ],
)
def test_a_budget_below_the_smallest_deployment_says_so(goal, reason):
    with pytest.raises(InputError, match=reason):
        plan(PlannerInput(scenario=scenario_of("h200-colocated"), **goal))
