"""Claude Code runs: the waits between turns, and parents that wait for their sub-agents."""

import json

import pytest

from tests.support import scenario_of
from twin import InputError, simulate
from twin.analysis.sizing.demand import Demand
from twin.simulator.reference.run import simulate_reference
from twin.workloads.traces import read_trace

both_simulators = pytest.mark.parametrize("run", [simulate, simulate_reference])


def request(t, output_tokens=2, **keys):
    return {"t": t, "type": "n", "in": 100, "out": output_tokens, **keys}


def marker(t, *requests, **keys):
    return {"t": t, "type": "subagent", "status": "completed", "requests": requests, **keys}


@pytest.fixture
def trace(write):
    return lambda *entries: write("run.json", json.dumps({"requests": entries}))


def think_times(trajectory):
    return [turn.think_s for turn in trajectory.turns]


def schedule(trajectory):
    return [(each.after_turns, each.delay_s, each.awaited_by_turn) for each in trajectory.sub_agents]


def test_without_think_time_a_wait_is_from_the_last_answer_to_the_timestamp(trace):
    notes = []
    requests = request(3, api_time=4), request(20, api_time=9), request(25, api_time=1)
    (agent,) = read_trace(trace(*requests, request(40, think_time=2)), notes)
    assert think_times(agent) == [0, 13, 0, 2]
    assert notes == []


def test_without_api_time_a_wait_is_the_whole_gap_and_a_note_says_so(trace):
    notes = []
    (agent,) = read_trace(trace(request(0), request(30), request(100)), notes)
    assert think_times(agent) == [0, 30, 70]
    assert len(notes) == 1
    assert "gaps between timestamps" in notes[0]


def test_a_marker_with_a_duration_is_stamped_at_the_sub_agents_end(trace):
    short = marker(41, request(0, api_time=30), duration_ms=30_000)
    long = marker(92, request(0, api_time=5), request(60, api_time=20), duration_ms=80_000)
    path = trace(request(0, api_time=10), short, long, request(100, think_time=90))
    parent, _, second = read_trace(path, [])
    assert schedule(parent) == [(1, 1, 1), (1, 2, 1)]
    assert think_times(parent) == [0, 8]
    assert think_times(second) == [0, 55]


def test_a_marker_too_early_to_be_an_end_is_a_start(trace):
    sub_agent = marker(12, request(0, api_time=30), duration_ms=30_000)
    parent, _ = read_trace(trace(request(0, api_time=10), sub_agent, request(50)), [])
    assert schedule(parent) == [(1, 2, 1)]
    assert think_times(parent) == [0, 8]


def test_on_a_shared_clock_the_first_turn_after_a_sub_agents_end_waits_for_it(trace):
    sub_agents = [marker(2, request(2, api_time=seconds)) for seconds in (3, 9, 50)]
    path = trace(request(0, api_time=1), *sub_agents, request(6, api_time=1), request(20))
    parent = read_trace(path, [])[0]
    assert schedule(parent) == [(1, 1, 1), (1, 1, 2), (1, 1, None)]
    assert think_times(parent) == [0, 1, 9]


def test_sub_agents_of_a_run_with_no_requests_start_by_themselves(trace):
    (agent,) = read_trace(trace(marker(0, request(0)), marker(1)), [])
    assert not agent.is_sub_agent


def test_endless_nesting_is_refused(trace):
    entry = request(0)
    for _ in range(40):
        entry = marker(0, entry)
    with pytest.raises(InputError, match="nested over 32 deep"):
        read_trace(trace(entry), [])


@both_simulators
def test_a_parent_waits_as_long_as_the_cluster_takes_over_its_sub_agent(trace, run):
    def jct_s(*entries):
        return run(scenario_of(trace=trace(*entries))).jct_s

    slow = request(0, output_tokens=300)
    alone_s = jct_s(slow)
    assert alone_s > 1
    waiting_s = jct_s(request(0), marker(5, slow), request(25))
    assert waiting_s == pytest.approx(5 + alone_s + 20, abs=0.5)
    background_s = jct_s(request(0), marker(5, slow, status="async_launched"), request(25))
    assert background_s == pytest.approx(25, abs=0.5)


@both_simulators
@pytest.mark.parametrize(
    ("entries", "requests", "jct_s"),
    [
        ([request(0), marker(10, request(0), request(30))], 3, 40),
        ([marker(10, request(0), request(30)), request(41)], 3, 40),
        ([request(0), marker(10, request(0), marker(20, request(0)), request(25)), request(50)], 5, 50),
        ([request(0), marker(1, request(0), request(60)), marker(1, request(0)), request(70)], 5, 70),
    ],
    ids=["after the last turn", "before the first turn", "nested", "side by side"],
)
def test_an_idle_cluster_keeps_the_recorded_times(trace, run, entries, requests, jct_s):
    result = run(scenario_of(trace=trace(*entries)))
    assert result.requests.completed == requests
    assert result.jct_s == pytest.approx(jct_s, abs=1)
    assert result.jct_set_by == "think time"


@both_simulators
def test_the_cap_on_think_time_covers_sub_agents(trace, run):
    path = trace(request(0), marker(100, request(0), request(100)), request(300))
    assert run(scenario_of(trace=path, workload__max_think_s=10)).jct_s == pytest.approx(30, abs=1)


@both_simulators
def test_the_end_of_a_burst_ends_its_sub_agents_too(trace, run):
    sub_agent = marker(1, *(request(10 * number) for number in range(5)))
    path = trace(request(0), sub_agent, request(50), marker(51, request(0)))
    burst = "[{kind: burst, at_s: 0, for_s: 15, agents: 1}]"
    # The burst's parent has two turns, and its first sub-agent has three.
    assert run(scenario_of(trace=path, faults=burst)).requests.completed == 8 + 5


def test_the_planner_samples_the_turns_of_sub_agents_too(trace):
    path = trace(request(0), marker(1, request(0, output_tokens=900)))
    assert Demand(scenario_of(trace=path)).longest_tokens == 1000


def test_published_sub_agents_start_as_soon_as_their_parent_is_answered(data):
    parent = read_trace(data / "traces/claude-code/raw/trace_0277.json", [])[0]
    assert [(each.after_turns, each.awaited_by_turn) for each in parent.sub_agents] == [(1, 1)] * 3 + [(7, 7)]
    assert all(0 < each.delay_s < 1 for each in parent.sub_agents)
    assert parent.turns[1].think_s == pytest.approx(20.2, abs=0.1)
