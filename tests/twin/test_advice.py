"""The advice, on fleets whose right answer follows from their arithmetic."""

import csv
import json
import re
from io import StringIO

import pytest

import twin
from tests.support import TURNS, command, scenario_of
from twin.analysis import questions
from twin.analysis.advice.advisor import advise
from twin.analysis.advice.demand_rate import demand_rate_of
from twin.analysis.advice.notes import advice_warning
from twin.analysis.simulation_result import ResultHeader
from twin.analysis.sizing import demand
from twin.analysis.sizing.costs import monthly_costs
from twin.errors import validated
from twin.reporting.exports import export
from twin.reporting.presentation import presentation_of
from twin.specs.advice import AdviceInput
from twin.specs.scenario import Scenario

H200 = {"hardware": "hgx-h200", "gpu_hour": 3}
CHAT = "{prompt_tokens: [[500, 1500, 1]], output_tokens: [[50, 150, 1]], hit_rate: 0}"
ONE_COLOCATED_NODE = {
    "cluster__prefill": "none",
    "cluster__decode": "none",
    "cluster__storage": "none",
    "cluster__colocated": "{nodes: 1, hardware: hgx-h200, tp: 2}",
}


@pytest.fixture(autouse=True, scope="module")
def short_runs():
    """These workloads have no long tails, so a quarter of the usual requests gives steady means."""
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(demand, "RUN_REQUESTS", 1500)
        yield


def advice_for(scenario, **goal):
    advice = advise(AdviceInput(scenario=scenario, **goal))
    header = ResultHeader(name="<b>x", state="done", version="1", input={}, assumptions=[], errors=[])
    return questions.result_of("advice", header, advice.model_dump_json())


def by_name(advice):
    return {option.name: option for option in advice.options}


@pytest.fixture(scope="module")
def storage_bound(short_runs):
    """Each request reads 8.5 GB, so 12 a second need the storage NICs of three nodes or more."""
    scenario = scenario_of("paper-qwen32b", "prefill-only", workload__tool_s=5)
    offers = [H200 | {"storage_nic_hour": 0.5}, {"hardware": "hgx-b200", "gpu_hour": 30}]
    return advice_for(scenario, requests_per_s=12, offers=offers, dram_gb_month=2, storage_tb_month=50)


def test_a_storage_bound_fleet_gains_from_dualpath_and_from_more_nics(storage_bound):
    options = by_name(storage_bound)
    today = storage_bound.options[0]
    assert (today.name, today.meets_slo, today.gpus_range) == ("today", False, None)
    assert "storage NICs" in today.limited_by
    assert options["dualpath"].gpus < options["resize"].gpus > today.gpus
    assert options["more-storage-nics"].gpus < options["resize"].gpus
    assert options["hgx-b200"].cost_per_month > options["resize"].cost_per_month
    assert "DualPath will not help" not in storage_bound.verdict
    assert any("second read path" in step for step in options["dualpath"].to_adopt)


def test_every_option_serves_the_demand_within_the_slo_and_its_scenario_says_the_same(storage_bound):
    for option in storage_bound.options[1:]:
        assert option.meets_slo
        assert option.requests_per_s == pytest.approx(12, rel=0.05)
        assert option.gpus_range.low <= option.gpus < option.gpus_range.high
        assert option.cost_per_month_range.low <= option.cost_per_month < option.cost_per_month_range.high
    for name in "dualpath", storage_bound.recommended:
        option = by_name(storage_bound)[name]
        steady = twin.simulate(Scenario.model_validate(option.scenario)).steady
        assert (steady.ttft_s.mean, steady.tpot_s.mean) == (option.ttft_s, option.tpot_s)


def test_a_month_s_cost_is_that_of_the_gpus_the_dram_the_store_and_the_nics(storage_bound):
    today = storage_bound.options[0]
    storage_tb = today.costs.storage.amount
    assert today.cost_per_month == pytest.approx(24 * 3 * 730 + 3 * 320 * 2 + storage_tb * 50 + 3 * 0.5 * 730)
    # An hour's new sessions, and those at work, hold 12 x 3,600 / 220 turns x 14 GB and a little more.
    assert 2 < storage_tb < 8


def test_the_recommendation_can_be_deployed_and_nothing_deployable_is_much_cheaper(storage_bound):
    options = by_name(storage_bound)
    recommended = options[storage_bound.recommended]
    assert recommended.is_deployable
    assert not options["mtp"].is_deployable
    assert any("connector" in caveat for caveat in options["mtp"].caveats)
    rivals = [each.cost_per_month for each in options.values() if each.is_deployable and each.meets_slo]
    assert 0.95 * recommended.cost_per_month <= min(rivals)
    assert f"{recommended.cost_per_month:,.0f} a month" in storage_bound.verdict


def test_the_table_the_csv_and_the_report_hold_the_same_options(storage_bound):
    table = presentation_of(storage_bound).table
    rows = list(csv.DictReader(StringIO(export(storage_bound, "csv"))))
    assert [row["name"] for row in rows] == list(by_name(storage_bound))
    assert [row[0] for row in table.rows] == [choice.label for choice in storage_bound.choices]
    assert rows[table.marked_row]["recommended"] == "True"
    report = export(storage_bound, "html")
    assert all(option.title in report for option in storage_bound.options)
    assert "<b>x" not in report.partition("<script")[0]


def test_the_report_gives_the_prices_the_tail_and_the_requests_that_the_model_would_refuse(storage_bound):
    report = export(storage_bound, "html")
    assert "3 a GPU-hour on hgx-h200, 0.5 an hour for each of its storage NICs" in report
    assert "2 a GB-month of DRAM and 50 a TB-month of storage" in report
    assert all(option.ttft_p99_s > option.ttft_s for option in storage_bound.options)
    assert "TTFT p99" in report
    assert "cannot run today's fleet" not in (storage_bound.warning or "")

    chat = {"workload__preset": "null", "workload__observed": CHAT, "cluster__model__max_positions": 1350}
    advice = advice_for(scenario_of("paper-qwen32b", **ONE_COLOCATED_NODE, **chat), requests_per_s=5)
    # Requests have 600 to 1,600 tokens on average, so a quarter of them are over the limit.
    assert re.match(r"2\d% of the requests are longer than the model's context of 1,350", advice.warning)
    assert "real engines would refuse them" in export(advice, "html")


def test_a_fleet_that_cannot_shrink_is_told_to_change_nothing_and_to_skip_dualpath():
    chat = {"workload__preset": "null", "workload__observed": CHAT}
    advice = advice_for(scenario_of("paper-qwen32b", **ONE_COLOCATED_NODE, **chat), requests_per_s=5)
    assert advice.recommended == "today"
    assert advice.verdict.startswith("Change nothing")
    assert advice.verdict.endswith("DualPath will not help you.")
    assert {option.cost_per_month for option in advice.options} == {None}
    assert {"resize", "prefix-routing"} <= {each.name for each in advice.ruled_out}


def test_a_fleet_that_no_public_engine_runs_is_warned_of():
    scenario = scenario_of("paper-27b")
    assert "sparse attention, so the commands start stock vLLM" in advice_warning(
        scenario, demand.Demand(scenario)
    )


def test_no_fleet_grows_for_a_tpot_that_a_lone_request_misses():
    chat = {"workload__preset": "null", "workload__observed": CHAT, "slo__tpot_s": 0.0001}
    advice = advice_for(scenario_of("paper-qwen32b", **ONE_COLOCATED_NODE, **chat), requests_per_s=5)
    assert advice.verdict.startswith("No change that can be deployed meets the SLO")
    [resize] = [each for each in advice.ruled_out if each.name == "resize"]
    assert "even on 8 GPUs" in resize.reason


def test_a_router_that_scatters_sessions_is_the_first_thing_to_change():
    settings = ONE_COLOCATED_NODE | {"cluster__colocated": "{nodes: 4, hardware: hgx-h200, tp: 2}"}
    scenario = scenario_of(
        "paper-qwen32b", **settings, workload__preset="agent-32k", policy__placement="round-robin"
    )
    options = by_name(advice_for(scenario, requests_per_s=20))
    assert options["prefix-routing"].hit_rate > options["today"].hit_rate + 0.02
    assert options["prefix-routing"].gpus < options["resize"].gpus
    assert "cache-aware router" in options["fp8-kv"].to_adopt[0]


def rate_of(scenario, **goal):
    return demand_rate_of(AdviceInput(scenario=scenario, **goal), lambda share: None)


def test_the_demand_of_a_trace_is_its_busiest_stretch_or_else_its_rate_or_else_today_s_capacity(write):
    starts_s = [*range(0, 1000, 10), *range(1000, 1100), *range(1100, 2000, 10)]
    timed = "".join(f"s{number},1000,10,0,0,{start_s}\n" for number, start_s in enumerate(starts_s))
    busy = rate_of(scenario_of(trace=write("timed.csv", TURNS.replace("\n", ",start_s\n") + timed)))
    assert busy.requests_per_s == pytest.approx(110 / 199, rel=0.02)

    untimed = write("t.csv", TURNS + "".join(f"s{number // 4},20000,100,0,1\n" for number in range(200)))
    assert rate_of(scenario_of(trace=untimed, workload__rate=0.5)).requests_per_s == 2
    assumed = rate_of(scenario_of(trace=untimed))
    assert assumed.is_todays_capacity
    assert "no timestamps" in assumed.describe()
    with pytest.raises(twin.InputError, match="give the demand in requests a second"):
        rate_of(scenario_of(trace=untimed, slo__tpot_s=0.0001))


def test_agents_that_today_s_fleet_holds_up_demand_more_than_it_serves():
    rate = rate_of(scenario_of("paper-27b", "prefill-only", workload__agents=1024))
    assert rate.requests_per_s == pytest.approx(1024 / (4 + 0.05 * 150), rel=0.03)


def test_classes_keep_their_own_rates_and_slos():
    classes = (
        "[{name: a, preset: agent-32k, requests_per_s: 3, duration_s: 9, slo: {ttft_s: 1}},"
        " {name: b, preset: agent-64k, requests_per_s: 1, duration_s: 9}]"
    )
    scenario = scenario_of(workload__classes=classes)
    paced = rate_of(scenario, requests_per_s=8).demand.on(scenario, 8)
    assert [each.requests_per_s for each in paced.workload.classes] == [6, 2]
    assert [slo.ttft_s for slo in paced.slos] == [1, 4]


def test_what_has_no_price_is_unknown_and_is_left_out_of_the_total():
    scenario = scenario_of("h200-colocated")
    costs = monthly_costs(scenario, demand.Demand(scenario), 1, AdviceInput(scenario=scenario, offers=[H200]))
    assert (costs.dram.amount, costs.dram.cost_per_month, costs.storage.cost_per_month) == (8192, None, 0)
    assert costs.per_month == 128 * 3 * 730


@pytest.mark.parametrize(
    ("goal", "message"),
    [
        ({"offers": [{"hardware": "hgx-b200", "gpu_hour": 6}]}, "give that of hgx-h200 too"),
        ({"offers": [H200, H200]}, "offered twice"),
        ({"dram_gb_month": 3}, "needs the price of a GPU-hour"),
    ],
)
def test_prices_that_cannot_be_added_up_are_refused(goal, message):
    with pytest.raises(twin.InputError, match=message):
        validated(AdviceInput, goal | {"scenario": scenario_of("h200-colocated")})


def test_the_command_writes_a_deployment_whose_scenario_gives_the_promised_figures(write, tmp_path):
    turns = [
        f"s{s},{4000 + 300 * t},40,{(3700 + 300 * t) * bool(t)},3\n" for s in range(20) for t in range(10)
    ]
    arguments = ["--trace", write("t.csv", TURNS + "".join(turns)), "--hardware", "hgx-h200=3.5"]
    arguments += ["--requests-per-s", 10, "--json", "--out", tmp_path / "out"]
    advised = command("twinpath", "advise", "h200-colocated", *arguments)
    advice = json.loads(advised.stdout)
    today, *_ = advice["options"]
    assert (today["name"], today["cost_per_month"]) == ("today", 128 * 3.5 * 730)
    [option] = [each for each in advice["options"] if each["name"] == advice["recommended"]]
    assert (option["name"], option["gpus"]) == ("resize", 8)

    again = json.loads(command("twinpath", "simulate", tmp_path / "out/scenario.yaml", "--json").stdout)
    assert again["slo"]["met"]
    assert again["steady"]["ttft_s"]["mean"] == option["ttft_s"]
    assert again["steady"]["requests_per_s"] == pytest.approx(10, rel=0.02)
