"""Workloads with `requests_per_s`, which start in steady state."""

import json

import numpy as np
import pytest

import twin
from tests.support import TURNS, scenario_of
from twin.simulator.reference.run import simulate_reference
from twin.workloads.load import load_workload
from twin.workloads.paced.sessions import sessions_of

ONE_NODE = {"cluster__colocated__nodes": 1, "cluster__colocated__hardware__dram_cache_gb": 0}


def paced(preset, requests_per_s, duration_s, *policy, **settings):
    pace = {"workload__requests_per_s": requests_per_s, "workload__duration_s": duration_s}
    return scenario_of(preset, *policy, **pace, **settings)


def hit_rate(result):
    return result.tokens["hit"] / result.tokens["input"]


@pytest.fixture
def sessions_with_breaks(write):
    """Each of 60 sessions has 30 turns, and one turn in ten comes after a break of half an hour."""
    rows = []
    for session in range(60):
        for turn in range(30):
            hit_tokens = 40_000 + 500 * turn if turn else 0
            think_s = 1800 if turn % 10 == 5 else 5
            rows.append(f"s{session},{40_500 + 500 * turn},100,{hit_tokens},{think_s}\n")
    return write("breaks.csv", TURNS + "".join(rows))


@pytest.mark.parametrize("requests_per_s", [10, 70])
def test_a_light_and_a_heavy_load_both_have_the_rate_and_the_mix_that_were_asked(requests_per_s):
    scenario = paced("paper-660b", requests_per_s, 6000 / requests_per_s)
    result = twin.simulate(scenario)
    mean = sessions_of(scenario.workload, 0, 64).mean_request
    assert result.requests.completed == 6000
    assert result.steady.requests_per_s == pytest.approx(requests_per_s, rel=0.02)
    output_tokens = result.steady.output_tokens_per_s / result.steady.requests_per_s
    assert output_tokens == pytest.approx(mean.output_tokens, rel=0.05)
    assert result.tokens["input"] / 6000 == pytest.approx(mean.input_tokens, rel=0.05)


@pytest.mark.parametrize(("dram_gb", "breaks_are_hits"), [(0, False), (4000, True)])
def test_a_run_shorter_than_the_breaks_has_the_hits_of_a_long_replay(
    sessions_with_breaks, write, dram_gb, breaks_are_hits
):
    cluster = ONE_NODE | {"cluster__colocated__hardware__dram_cache_gb": dram_gb}
    short = twin.simulate(paced("h200-colocated", 1, 900, trace=sessions_with_breaks, **cluster))

    header, *rows = sessions_with_breaks.read_text().splitlines(keepends=True)
    copies = write("long.csv", header + "".join(f"{copy}{row}" for copy in range(8) for row in rows))
    long = twin.simulate(scenario_of("h200-colocated", trace=copies, workload__rate=1 / 30, **cluster))
    assert hit_rate(short) == pytest.approx(hit_rate(long), abs=0.02)
    assert (hit_rate(short) > 0.93) is breaks_are_hits


def test_a_finite_store_loses_the_history_of_an_agent_that_has_been_away(sessions_with_breaks):
    hit_rates = [
        hit_rate(twin.simulate(paced("paper-660b", 1, 600, trace=sessions_with_breaks, **{key: size_gb})))
        for key, size_gb in [("cluster__storage__capacity_gb", 100), ("cluster__storage__capacity_gb", 5000)]
    ]
    assert hit_rates == pytest.approx([0.86, 0.96], abs=0.02)


def test_lone_requests_keep_their_order_and_bursts_and_gain_no_hits_by_repeating(write):
    def request(number):
        ids = [number // 2, 1000 + number]
        return {"timestamp": number // 4 * 1000, "input_length": 1024, "output_length": 5, "hash_ids": ids}

    trace = write("m.jsonl", "".join(json.dumps(request(number)) + "\n" for number in range(40)))
    load = load_workload(paced("paper-660b", 2, 80, trace=trace))
    assert len(load.trajectories) == 160
    assert np.count_nonzero(np.diff(load.starts_s[:40])) == 9
    assert len({block for turn in load.turns() for block in turn.blocks}) == 4 * (20 + 40)


def test_the_reference_model_agrees(sessions_with_breaks):
    scenario = paced("h200-colocated", 0.5, 300, trace=sessions_with_breaks, **ONE_NODE)
    fast, reference = twin.simulate(scenario), simulate_reference(scenario)
    assert reference.requests.completed == fast.requests.completed == 150
    assert hit_rate(reference) == pytest.approx(hit_rate(fast), abs=0.02)
    assert reference.ttft_s.mean == pytest.approx(fast.ttft_s.mean, rel=0.15)


@pytest.mark.parametrize(
    ("settings", "message"),
    [
        ({"workload__requests_per_s": 5}, "needs duration_s"),
        ({"workload__requests_per_s": 5, "workload__duration_s": 9, "workload__agents": 5}, "agents has no"),
        ({"workload__requests_per_s": 0.1, "workload__duration_s": 10}, "give 1 requests"),
        ({"workload__requests_per_s": 1e6, "workload__duration_s": 1e6}, "20,000,000"),
    ],
)
def test_a_pace_that_cannot_take_effect_is_refused(settings, message):
    with pytest.raises(twin.InputError, match=message):
        scenario_of("paper-660b", **settings)


def test_another_trace_is_played_at_the_scenario_s_own_request_rate(sessions_with_breaks, write):
    workload = "{trace: elsewhere.csv, requests_per_s: 2, duration_s: 10}"
    scenario = write("s.yaml", f"preset: paper-27b\nworkload: {workload}\n".replace("{", "{preset: null, "))
    assert twin.simulate(twin.load_scenario(scenario, sessions_with_breaks)).requests.completed == 20
