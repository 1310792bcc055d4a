"""A guard's judgement is tried on made-up readings, and on a few of the benchmark's seeded incidents."""

from functools import partial

import pytest

from benchmarks.guard_incidents import draw, record
from benchmarks.guards import effect_of, forecast_at, run_guard, run_simple_rule
from twin.control.guards import SloMetrics
from twin.control.guards.findings import Evidence, Forecast, Verdict, judge
from twin.control.guards.readings import Reading
from twin.control.guards.trend import Trend
from twin.specs.workload import Slo


def metrics(ttft_s=0.5, tpot_s=0.02, rate=100, waiting=5):
    return SloMetrics(ttft_s=ttft_s, tpot_s=tpot_s, requests_per_s=rate, waiting=waiting)


def readings(since, rows):
    found = []
    for number, row in enumerate(rows):
        start = since + 10 * number
        figures = dict(row)
        conditions = {"hit_rate": figures.pop("hit_rate", 0.95), "engines": figures.pop("engines", 4)}
        found.append(
            Reading(since=start, until=start + 10, seconds=10, metrics=metrics(**figures), **conditions)
        )
    return found


def verdict(before, after, forecast=None):
    recent = readings(5, after)
    trend = Trend(readings=readings(-10 * len(before), before))
    return judge(Evidence(trend, recent[0], recent, forecast, Slo())).verdict


HEALTHY = [{}] * 6
RISING = [{}, {}, {}, {"ttft_s": 4}, {"ttft_s": 8}, {"ttft_s": 12}]
BEHIND = [{"ttft_s": 12, "waiting": 1000}] * 6
SLOW = {"ttft_s": 9, "waiting": 500}


@pytest.mark.parametrize(
    ("before", "after", "expected"),
    [
        (HEALTHY, [{}], Verdict.HOLDS),
        (HEALTHY, [{"ttft_s": 3}], Verdict.RISING),
        (HEALTHY, [{}, SLOW], Verdict.IN_DOUBT),
        (HEALTHY, [SLOW, SLOW], Verdict.WORSE),
        (HEALTHY, [SLOW, SLOW | {"waiting": 300}], Verdict.IN_DOUBT),
        (HEALTHY, [SLOW | {"hit_rate": 0.4}, SLOW | {"hit_rate": 0.7}], Verdict.IN_DOUBT),
        (HEALTHY, [SLOW | {"hit_rate": 0.4}] * 2, Verdict.IN_DOUBT),
        (HEALTHY, [SLOW | {"hit_rate": 0.4}] * 6, Verdict.WORSE),
        (HEALTHY, [{"hit_rate": 0.85}] * 4 + [SLOW | {"hit_rate": 0.1}] * 2, Verdict.IN_DOUBT),
        (HEALTHY, [{}, *[SLOW | {"hit_rate": 0.4}] * 2], Verdict.IN_DOUBT),
        (HEALTHY, [SLOW | {"engines": 3}] * 2, Verdict.IN_DOUBT),
        (HEALTHY, [SLOW | {"rate": 140}] * 2, Verdict.IN_DOUBT),
        (HEALTHY, [{"ttft_s": None, "rate": None, "engines": 2}] * 2, Verdict.NO_LATENCY),
        (RISING, [{"ttft_s": 18}, {"ttft_s": 22}], Verdict.NO_WORSE),
        (RISING, [{"ttft_s": 18, "rate": 60}, {"ttft_s": 22, "rate": 60}], Verdict.WORSE),
        ([*HEALTHY, {"waiting": 900}], [SLOW | {"waiting": 900}] * 2, Verdict.NO_WORSE),
        (BEHIND, [{"tpot_s": 0.07}] * 2, Verdict.NO_WORSE),
        (BEHIND, [{"ttft_s": 12, "tpot_s": 0.2}] * 2, Verdict.WORSE),
        (BEHIND, [{"ttft_s": None, "tpot_s": None, "rate": 0, "waiting": 1100}] * 2, Verdict.WORSE),
    ],
)
def test_a_change_is_judged_by_the_trend_and_by_what_else_has_happened(before, after, expected):
    assert verdict(before, after) is expected


@pytest.mark.parametrize(
    ("old_ttft_s", "new_ttft_s", "matches_cluster", "expected"),
    [(1, 9, True, Verdict.WORSE), (9, 9, True, Verdict.NO_WORSE), (1, 1, False, Verdict.IN_DOUBT)],
)
def test_the_twin_says_whether_a_jump_in_load_excuses_a_change(
    old_ttft_s, new_ttft_s, matches_cluster, expected
):
    forecast = Forecast(
        until=25, old=metrics(old_ttft_s), new=metrics(new_ttft_s), matches_cluster=matches_cluster
    )
    assert verdict(HEALTHY, [SLOW | {"rate": 140}] * 2, forecast) is expected


def test_over_seeded_incidents_bad_changes_are_undone_and_good_ones_stay():
    outcomes = {"good": [], "bad": []}
    undone_by_simple_rule = []
    for seed in range(58, 62):
        incident = draw(seed)
        changed = record(incident, is_changed=True)
        effect = effect_of(incident, changed, record(incident, is_changed=False))
        if effect in outcomes:
            ended = run_guard(incident, changed, 120, partial(forecast_at, incident, changed))
            outcomes[effect].append(ended.ending.outcome)
        if effect == "good" and run_simple_rule(incident, changed, 120).ending.outcome == "rolled back":
            undone_by_simple_rule.append(seed)
    assert set(outcomes["good"]) == {"kept"}
    assert set(outcomes["bad"]) == {"rolled back"}
    assert undone_by_simple_rule, "These incidents no longer hold a cure that looks like harm."
