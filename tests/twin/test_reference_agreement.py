"""The fast simulator against the reference model."""

import json
from operator import attrgetter
from statistics import fmean

import pytest
from hypothesis import Phase, assume, given, note, settings
from hypothesis import strategies as st

from benchmarks.reference import BOUNDS, differences, is_chaotic, is_crowded
from benchmarks.reference_cases import SCARCE_LINKS, random_case
from tests.support import TURNS, scenario_of
from tests.twin.fleets import fleet, pool
from twin import simulate
from twin.simulator.reference.run import simulate_reference
from twin.specs.cluster import Mtp


def both(scenario):
    return simulate(scenario), simulate_reference(scenario)


def assert_within_bounds(fast, reference, figures=tuple(BOUNDS)):
    for figure, difference in differences(fast, reference).items():
        if figure in figures:
            assert abs(difference) <= BOUNDS[figure], (
                f"the fast simulator's {figure} is off by {difference:+.1%}"
            )


def agents_trace(write, agents=8, turns=6, first_tokens=16_000, output=40, think_s=0.3):
    """Each agent's turns differ a little from the others', so that they do not move in step."""
    rows = []
    for agent in range(agents):
        history = 0
        for turn in range(turns):
            prompt = (history or first_tokens) + 100 + 37 * ((3 * agent + turn) % 7)
            answer = output and output + 5 * ((agent + 2 * turn) % 9)
            rows.append(f"{agent},{prompt},{answer or 1},{history // 64 * 64},{think_s * (1 + agent / 5)}\n")
            history = prompt + answer
    return write("turns.csv", TURNS + "".join(rows))


# An example takes a second or two, which is too long to shrink.
@settings(phases=[Phase.generate])
@given(st.data())
def test_small_random_clusters_agree(tmp_path_factory, data):
    """The fast simulator's links take turns where real ones share, which is a known limit of it.

    So latency is not compared where a shared link is slowed, nor anything where that link is crowded.
    docs/reference-model.md gives the size of the error in those cases.

    Where engines preempt all the time, one unlucky request can move a mean. Such a case is left out if the
    fast simulator does not even agree with itself.
    """
    case = random_case(lambda options: data.draw(st.sampled_from(options)), tmp_path_factory.mktemp("case"))
    note(case.scenario.model_dump_json(exclude_defaults=True))
    fast = simulate(case.scenario)
    figures = tuple(BOUNDS)
    if case.scarce in SCARCE_LINKS:
        assume(not is_crowded(fast))
        figures = ("throughput", "JCT")
    if case.scarce == "HBM for answers":
        assume(not is_chaotic(case.scenario, fast))
    assert_within_bounds(fast, simulate_reference(case.scenario), figures)


@pytest.mark.parametrize("policy", ["basic", "dualpath"])
@pytest.mark.parametrize(
    ("resource", "setting", "value"),
    [
        ("store", "cluster__storage__gb_per_s", 2),
        ("decode_dram", "cluster__decode__hardware__dram_gb_per_s", 4),
        ("prefill_compute_nic", "cluster__prefill__hardware__compute_nic_gbps", 4),
    ],
)
def test_a_crowded_link_sets_the_same_pace_in_both(write, policy, resource, setting, value):
    trace = agents_trace(write, agents=32, turns=8)
    fast, reference = both(scenario_of("paper-27b", policy, trace, **{setting: value}))
    assert fast.use.mean[resource] == pytest.approx(reference.use.mean[resource], abs=0.05)
    assert is_crowded(fast)
    assert fast.jct_s == pytest.approx(reference.jct_s, rel=BOUNDS["JCT"])


@pytest.mark.parametrize("policy", ["basic", "stock", "prefill-only", "dualpath", "adaptive", "oracle"])
@pytest.mark.parametrize("name", ["paper-27b", "paper-660b", "paper-qwen32b", "gb200-qwen3-235b"])
def test_built_in_clusters_agree_in_times_bytes_and_use(write, name, policy):
    fast, reference = both(scenario_of(name, policy, agents_trace(write)))
    assert_within_bounds(fast, reference)
    assert fast.requests == reference.requests
    assert fast.tokens == reference.tokens
    assert fast.write_bytes == reference.write_bytes
    for tier, tokens in reference.hit_tokens_by_tier.items():
        assert fast.hit_tokens_by_tier[tier] == pytest.approx(tokens, abs=0.05 * reference.tokens["hit"])
    assert sum(fast.read_bytes.values()) + fast.kept_bytes == pytest.approx(
        sum(reference.read_bytes.values()) + reference.kept_bytes
    )
    assert fast.use.mean == pytest.approx(reference.use.mean, abs=0.05)


@pytest.mark.parametrize(
    "changes",
    [
        {"faults": "[{kind: flush, at_s: 6}]"},
        {"faults": "[{kind: store, speed: 0.01, at_s: 2, for_s: 5}]"},
        {"faults": "[{kind: nic, node: prefill-0, speed: 0.1, at_s: 2}]"},
        {"faults": "[{kind: burst, agents: 4, at_s: 3, for_s: 4}]"},
        {"policy__batch_tokens": 2048},
        {"policy__preset": "adaptive", "policy__keep_in": "dram"},
        {"policy__preset": "adaptive", "policy__keep_s": 0.5},
        {"policy__preset": "adaptive", "policy__keep_in": "none"},
        {"cluster__decode__hardware__buffer_gb": 0.55},
        {"workload__rate": 2},
        {"workload__max_think_s": 0.1},
    ],
    ids=str,
)
def test_settings_and_faults_agree(write, changes):
    fast, reference = both(scenario_of("paper-27b", None, agents_trace(write), **changes))
    assert_within_bounds(fast, reference)
    assert fast.requests == reference.requests
    one_history_tokens = 18_000  # An eviction that is a near thing may go either way.
    assert fast.tokens["hit"] == pytest.approx(reference.tokens["hit"], abs=one_history_tokens)


def test_stores_that_evict_agree(write):
    """One eviction that goes the other way moves a small run's mean TTFT by a tenth, so sizes are pooled."""
    trace = agents_trace(write)
    sizes_gb = [2 + quarters / 4 for quarters in range(9)]
    pairs = [both(scenario_of("paper-27b", None, trace, cluster__storage__capacity_gb=gb)) for gb in sizes_gb]
    for figure, bound in BOUNDS.items():
        assert fmean(abs(differences(*pair)[figure]) for pair in pairs) <= bound, figure
    fast_hits = sum(fast.tokens["hit"] for fast, _ in pairs)
    assert fast_hits == pytest.approx(sum(reference.tokens["hit"] for _, reference in pairs), rel=0.02)
    assert all(fast.requests == reference.requests for fast, reference in pairs)
    assert all(fast.tokens["hit"] < fast.reusable_tokens for fast, _ in pairs)


@pytest.mark.parametrize("policy", ["dualpath", "adaptive"])
def test_answers_of_one_token_agree(write, policy):
    fast, reference = both(scenario_of("paper-27b", policy, agents_trace(write, output=0)))
    assert_within_bounds(fast, reference)
    assert fast.write_bytes == reference.write_bytes


@pytest.mark.parametrize("policy", ["stock", "adaptive"])
def test_a_trace_with_block_hashes_agrees(write, policy):
    lines = []
    for number in range(60):
        session = number % 6
        blocks = [0, 1, *range(100 * (session + 1), 100 * (session + 1) + 8 + number // 6)]
        request = {"timestamp": 310 * number, "input_length": 512 * len(blocks), "output_length": 30}
        lines.append(json.dumps(request | {"hash_ids": blocks}))
    fast, reference = both(scenario_of("paper-27b", policy, write("trace.jsonl", "\n".join(lines))))
    assert_within_bounds(fast, reference)
    assert fast.hit_tokens_by_tier == reference.hit_tokens_by_tier
    assert reference.tokens["hit"] > 0.8 * reference.tokens["input"]


def test_a_steady_population_agrees():
    workload = "{preset: agent-32k, agents: 12, duration_s: 40, tool_s: 1}"
    fast, reference = both(scenario_of("paper-27b", workload=workload))
    assert fast.requests.completed == pytest.approx(reference.requests.completed, rel=0.03)
    assert fast.steady.ttft_s.mean == pytest.approx(reference.steady.ttft_s.mean, rel=0.05)
    assert fast.steady.tpot_s.mean == pytest.approx(reference.steady.tpot_s.mean, rel=0.05)


STOCK_FLEETS = {
    "colocated": ("colocated",),
    "pair": ("prefill", "decode"),
    "mixed": ("prefill", "decode", "colocated"),
}


def stock_fleet(kind, workload, sizes, storage="none", faults=(), **switches):
    """Return a stock cluster with two engines in each pool. `sizes` are the arguments of each pool."""
    pools = {role: pool(nodes=2, **sizes) for role in STOCK_FLEETS[kind]}
    policy = {"preset": "stock", "disaggregate_tokens": 3200} | switches
    return fleet(workload, policy, faults, storage, **pools)


def assert_same_hits(fast, reference):
    for tier, tokens in reference.hit_tokens_by_tier.items():
        assert fast.hit_tokens_by_tier[tier] == pytest.approx(tokens, abs=0.05 * reference.tokens["hit"])


@pytest.mark.parametrize("kind", STOCK_FLEETS)
@pytest.mark.parametrize(
    ("sizes", "changes"),
    [
        ({}, {}),
        ({"hbm_tokens": 12_000, "dram_tokens": 100_000}, {}),
        ({"hbm_tokens": 12_000, "dram_tokens": 14_000}, {}),
        ({"hbm_tokens": 12_000, "dram_tokens": 14_000}, {"storage": {}}),
        ({"hbm_tokens": 12_000}, {"storage": {"capacity_gb": 8}}),
        ({"dram_tokens": 100_000}, {"placement": "round-robin", "peer_cache": True}),
        ({}, {"storage": {}, "local_cache": False}),
        ({}, {"batch_tokens": 512}),
        ({}, {"batch_sequences": 2}),
        ({"dram_tokens": 100_000}, {"faults": [{"kind": "flush", "at_s": 20}]}),
    ],
    ids=str,
)
def test_stock_fleets_agree_in_times_hits_and_use(write, kind, sizes, changes):
    """The load is moderate. With full queues and caches that thrash, a run this small is chaotic."""
    workload = {"trace": str(agents_trace(write, turns=12, first_tokens=3000, think_s=2)), "rate": 1}
    fast, reference = both(stock_fleet(kind, workload, sizes, **changes))
    assert_within_bounds(fast, reference)
    assert_same_hits(fast, reference)
    assert fast.requests.completed == reference.requests.completed
    assert fast.write_bytes == pytest.approx(reference.write_bytes, rel=0.05)
    assert fast.use.mean == pytest.approx(reference.use.mean, abs=0.05)
    assert fast.use.fullness == pytest.approx(reference.use.fullness, abs=0.05)


@pytest.mark.parametrize("mtp", [0, 2])
@pytest.mark.parametrize(
    ("kind", "policy"),
    [("colocated", "stock"), ("pair", "stock"), ("pair", "dualpath"), ("pair", "adaptive")],
)
def test_engines_that_preempt_agree(write, kind, policy, mtp):
    workload = {"trace": str(agents_trace(write, agents=24, turns=3, first_tokens=200, output=600))}
    scenario = stock_fleet(kind, workload, {"hbm_tokens": 8000}, {}, preset=policy, output_reserve_tokens=0)
    cluster = scenario.cluster.model_copy(update={"mtp": Mtp(draft_tokens=mtp)})
    fast, reference = both(scenario.model_copy(update={"cluster": cluster}))
    assert_within_bounds(fast, reference)
    assert reference.requests.preempted >= 10
    assert fast.requests.preemptions == pytest.approx(reference.requests.preemptions, rel=0.2)


@pytest.mark.parametrize(
    ("kind", "policy"), [("colocated", "stock"), ("mixed", "stock"), ("pair", "dualpath")]
)
def test_each_class_agrees(write, kind, policy):
    people = {
        "name": "people",
        "priority": 1,
        "trace": str(agents_trace(write, first_tokens=3000, think_s=5)),
    }
    rollouts = {"name": "rollouts", "preset": "agent-32k", "agents": 12, "duration_s": 30, "tool_s": 1}
    workload = {"classes": [people | {"max_think_s": 2}, rollouts]}
    scenario = stock_fleet(kind, workload, {}, {}, preset=policy)
    # One seed has too few requests: whether two of them meet moves a class's latencies by 5% or more.
    runs = [both(scenario.model_copy(update={"seed": seed})) for seed in range(5)]
    figures = {"throughput": "requests.completed", "mean TTFT": "ttft_s.mean", "mean TPOT": "tpot_s.mean"}
    for name in "people", "rollouts":
        for figure, attribute in figures.items():
            read = attrgetter(attribute)
            found = fmean(read(fast.classes[name]) for fast, _ in runs)
            expected = fmean(read(reference.classes[name]) for _, reference in runs)
            assert found == pytest.approx(expected, rel=BOUNDS[figure]), f"{name}: {figure}"
