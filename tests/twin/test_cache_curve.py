"""The cache curve agrees with a plain LRU cache at every size, and with the simulator's store."""

import csv
import json
import random
from collections import OrderedDict
from itertools import count

import numpy as np
import pytest

import twin
from twin.analysis.cache_curve import reuses
from twin.analysis.cache_curve.curve import CachedWorkload, cache_curve
from twin.analysis.cache_curve.distances import sums_of_earlier_and_greater
from twin.analysis.cache_curve.timeline import Delays, TimelineBuilder
from twin.errors import InputError
from twin.specs.cache_sizing import CacheOptions
from twin.specs.workload import Workload
from twin.workloads.trajectory import SubAgent, Trajectory, Turn

MODEL = twin.load_model("qwen3-32b")
TOKEN_GB = 262_144 / 1e9
BLOCK_TOKENS = 16


class PlainLru:
    def __init__(self, capacity):
        self.capacity = capacity
        self.entries = OrderedDict()

    def leading_hits(self, keys):
        return next((index for index, key in enumerate(keys) if key not in self.entries), len(keys))

    def store(self, keys):
        for key in reversed(keys):
            self.entries[key] = None
            self.entries.move_to_end(key)
        while len(self.entries) > self.capacity:
            self.entries.popitem(last=False)


def curve_of(path, sizes_tokens=(), options=None, **workload):
    sizes_gb = [tokens * TOKEN_GB for tokens in sizes_tokens]
    cached = CachedWorkload(Workload(trace=str(path), **workload), MODEL, block_tokens=BLOCK_TOKENS)
    return cache_curve(cached, CacheOptions(capacities_gb=sizes_gb, **options or {}))


def asked_hit_rates(curve):
    return [point.hit_rate for point in curve.curve if "asked" in point.marks]


def write_lines(path, rows):
    path.write_text("".join(json.dumps(row) + "\n" for row in rows))
    return path


def write_turns(path, rows):
    with path.open("w", newline="") as file:
        writer = csv.DictWriter(file, rows[0])
        writer.writeheader()
        writer.writerows(rows)
    return path


def request(time_s, blocks, input_tokens=None, output_tokens=4):
    row = {"input_length": input_tokens or len(blocks) * BLOCK_TOKENS, "output_length": output_tokens}
    times = {} if time_s is None else {"timestamp": time_s * 1000}
    return row | times | {"hash_ids": blocks, "block_size": BLOCK_TOKENS}


def branching_requests(rng, requests):
    """Each prompt continues some part of an earlier one, and may end in a block that is not full."""
    new_ids = count()
    rows = []
    for number in range(requests):
        earlier = rng.choice(rows)["hash_ids"] if rows else []
        blocks = earlier[: rng.randint(0, len(earlier) + 3)]
        blocks = blocks + [next(new_ids) for _ in range(rng.randint(0 if blocks else 1, 4))]
        rows.append(request(number // 2, blocks, len(blocks) * BLOCK_TOKENS - rng.randrange(BLOCK_TOKENS)))
    return rows


@pytest.mark.parametrize("seed", range(12))
def test_block_ids_hit_as_in_a_plain_lru_cache(tmp_path, monkeypatch, seed):
    monkeypatch.setattr(reuses, "IDS_SORTED_AT_ONCE", 100)
    rng = random.Random(seed)
    rows = branching_requests(rng, rng.randint(2, 150))
    sizes_tokens = sorted({*rng.sample(range(1, 2500), 12), BLOCK_TOKENS, 10**6})

    expected = []
    for tokens in sizes_tokens:
        cache = PlainLru(tokens // BLOCK_TOKENS)
        hit_tokens = 0
        for row in rows:
            hit_tokens += min(row["input_length"], cache.leading_hits(row["hash_ids"]) * BLOCK_TOKENS)
            cache.store(row["hash_ids"])
        expected.append(hit_tokens / sum(row["input_length"] for row in rows))

    curve = curve_of(write_lines(tmp_path / "trace.jsonl", rows), sizes_tokens)
    assert asked_hit_rates(curve) == pytest.approx(expected)
    assert curve.unlimited_hit_rate == pytest.approx(expected[-1])


def random_turns(rng):
    """Return turns that hit all, part or none of their history, with the time at which each is sent."""
    turns = []
    for name in range(rng.randint(1, 8)):
        start_s = rng.uniform(0, 60)
        time_s = start_s
        history = 0
        for number in range(rng.randint(1, 10)):
            think_s = rng.uniform(0, 30) if number else 0
            time_s += think_s
            stored = history // BLOCK_TOKENS * BLOCK_TOKENS
            hit = rng.choice([stored, stored, rng.randint(0, stored)])
            row = {"trajectory": name, "input_tokens": hit + rng.randint(1, 60), "hit_tokens": hit}
            row |= {"output_tokens": rng.randint(0, 30), "think_time_s": think_s, "start_s": start_s}
            turns.append((time_s, row))
            history = row["input_tokens"] + row["output_tokens"]
            time_s += 3 + 0.5 * row["output_tokens"]
    return turns


@pytest.mark.parametrize("seed", range(12))
def test_stated_hits_are_as_in_a_plain_lru_cache_of_tokens(tmp_path, seed):
    rng = random.Random(seed)
    turns = random_turns(rng)
    rows = [row for _, row in turns]
    sizes_tokens = [*sorted(rng.sample(range(1, 1200), 8)), 10**6]

    expected = []
    for tokens in sizes_tokens:
        cache = PlainLru(tokens)
        new_tokens = count()
        histories = {}
        hit_tokens = 0
        for _, row in sorted(turns, key=lambda turn: turn[0]):
            prefix = histories.get(row["trajectory"], [])[: row["hit_tokens"]]
            hit_tokens += cache.leading_hits(prefix)
            full_tokens = (row["input_tokens"] + row["output_tokens"]) // BLOCK_TOKENS * BLOCK_TOKENS
            histories[row["trajectory"]] = prefix + [
                next(new_tokens) for _ in range(full_tokens - len(prefix))
            ]
            cache.store(histories[row["trajectory"]])
        expected.append(hit_tokens / sum(row["input_tokens"] for row in rows))

    curve = curve_of(write_turns(tmp_path / "turns.csv", rows), sizes_tokens, {"ttft_s": 3, "tpot_s": 0.5})
    assert asked_hit_rates(curve) == pytest.approx(expected)


def test_sums_of_earlier_and_greater_keys():
    rng = np.random.default_rng(0)
    keys = rng.integers(0, 70, 300)
    weights = rng.integers(0, 1000, 300)
    expected = [weights[:index][keys[:index] > key].sum() for index, key in enumerate(keys)]
    assert sums_of_earlier_and_greater(keys, weights).tolist() == expected


def test_a_first_turns_hit_counts_and_is_remarked_on(tmp_path):
    row = {"trajectory": "sub", "input_tokens": 100, "output_tokens": 1, "hit_tokens": 70}
    curve = curve_of(write_turns(tmp_path / "turns.csv", [row]), [35, 70])
    assert asked_hit_rates(curve) == pytest.approx([0.35, 0.7])
    assert any(note.startswith("100.0% of the hits") for note in curve.assumptions)


def test_a_parent_waits_only_for_the_sub_agent_that_it_awaits():
    awaited = SubAgent(Trajectory([Turn(21, 0), Turn(22, 0, think_s=50)]), 1, delay_s=2, awaited_by_turn=1)
    background = SubAgent(Trajectory([Turn(31, 0), Turn(32, 0, think_s=9)]), 1, delay_s=6)
    parent = Trajectory([Turn(11, 10), Turn(12, 0, think_s=0.5)], sub_agents=[awaited, background])
    builder = TimelineBuilder()
    builder.play(parent, 0, Delays(ttft_s=1, tpot_s=0.1, max_think_s=10), class_index=0)
    timeline = builder.timeline()
    assert timeline.input_tokens.tolist() == [11, 21, 31, 22, 12, 32]
    assert timeline.times_s.tolist() == [0, 4, 8, 15, 16.5, 18]
    assert timeline.previous_turns.tolist() == [-1, -1, -1, 1, 0, 2]


def alternating_requests(times_s):
    """Two prompts of four blocks take turns."""
    return [
        request(time_s, [number % 2 * 10 + block for block in range(4)])
        for number, time_s in enumerate(times_s)
    ]


def test_the_working_set_the_knee_and_the_bandwidth(tmp_path):
    times_s = [0, 70, 71, 72, 200]
    curve = curve_of(write_lines(tmp_path / "trace.jsonl", alternating_requests(times_s)), [96])
    assert curve.working_set_gb == pytest.approx(128 * TOKEN_GB, rel=0.01)
    assert curve.distinct_gb == pytest.approx(128 * TOKEN_GB)
    assert curve.knee_gb == curve.working_set_gb
    assert curve.curve[-1].hit_rate == curve.unlimited_hit_rate == pytest.approx(3 / 5)

    half = curve.marked("asked")
    assert half.read_gb_per_s == pytest.approx(3 * 32 * TOKEN_GB / 200)
    assert half.write_gb_per_s == pytest.approx((5 * 68 - 3 * 32) * TOKEN_GB / 200)
    assert half.peak_read_gb_per_s == pytest.approx(2 * 32 * TOKEN_GB / 60)
    assert half.peak_write_gb_per_s == pytest.approx((3 * 68 - 2 * 32) * TOKEN_GB / 60)


@pytest.mark.parametrize("time_s", [None, 7])
def test_with_no_times_the_bandwidth_is_unknown_until_a_rate_is_given(tmp_path, time_s):
    path = write_lines(tmp_path / "trace.jsonl", alternating_requests([time_s] * 4))
    largest = curve_of(path).curve[-1]
    assert largest.read_gb_per_s is None
    assert largest.write_gb_per_s is None
    assert largest.read_gb_per_request == pytest.approx(32 * TOKEN_GB)
    paced = curve_of(path, options={"requests_per_s": 10}).curve[-1]
    assert paced.read_gb_per_s == pytest.approx(320 * TOKEN_GB)


def test_a_trace_with_no_hits_has_a_flat_curve_and_no_knee(tmp_path):
    curve = curve_of(write_lines(tmp_path / "trace.jsonl", [request(0, [1]), request(1, [2])]))
    assert curve.knee_gb is None
    assert {point.hit_rate for point in curve.curve} == {0}


def test_classes_share_the_cache_but_not_their_block_ids(tmp_path):
    path = write_lines(tmp_path / "trace.jsonl", [request(0, [1, 2]), request(10, [1, 2])])
    workload = Workload(classes=[{"name": name, "trace": str(path)} for name in ("one", "other")])
    curve = cache_curve(CachedWorkload(workload, MODEL))
    assert curve.unlimited_hit_rate == 0.5
    assert curve.working_set_gb == pytest.approx(64 * TOKEN_GB, rel=0.01)


@pytest.mark.parametrize(
    ("options", "workload", "message"),
    [({}, {"rate": 2}, "rate has no effect"), ({"ttft_s": 1}, {}, "no request of this workload waits")],
)
def test_a_pace_that_would_have_no_effect_is_refused(tmp_path, options, workload, message):
    path = write_lines(tmp_path / "trace.jsonl", alternating_requests([0, 1]))
    with pytest.raises(InputError, match=message):
        curve_of(path, options=options, **workload)


def test_a_steady_load_agrees_with_the_middle_of_a_long_one(tmp_path):
    """Sessions of 20 turns start at random for so long that the two ends hardly count."""
    rng = random.Random(0)
    rows = [
        {"trajectory": name, "input_tokens": 160 * (turn + 1), "hit_tokens": 160 * turn, "output_tokens": 0}
        | {"think_time_s": rng.expovariate(1 / 20)}
        for name in range(1000)
        for turn in range(20)
    ]
    path = write_turns(tmp_path / "turns.csv", rows)
    sizes_tokens = [30_000, 60_000, 120_000]
    steady = curve_of(path, sizes_tokens, requests_per_s=2, duration_s=60)
    played = curve_of(path, sizes_tokens, rate=0.1)
    assert steady.requests_per_s == pytest.approx(2)
    assert asked_hit_rates(steady) == pytest.approx(asked_hit_rates(played), abs=0.03)
    assert asked_hit_rates(steady)[-1] > asked_hit_rates(steady)[0] + 0.3


def test_a_steady_population_needs_a_cache_in_proportion_to_its_agents():
    def knee_gb(agents):
        workload = Workload(preset="agent-32k", agents=agents, duration_s=60)
        return cache_curve(CachedWorkload(workload, MODEL)).knee_gb

    assert knee_gb(4000) == pytest.approx(4 * knee_gb(1000), rel=0.02)


def test_a_scenarios_curve_marks_its_tiers():
    settings = ["workload.agents=8", "cluster.storage.capacity_gb=50000"]
    curve = cache_curve(twin.load_scenario("h200-colocated", settings=settings))
    assert curve.marked("dram").capacity_gb == 16 * 512
    assert curve.marked("store").capacity_gb == 50_000
    weights_gb = 32 * 237
    assert curve.marked("hbm").capacity_gb == pytest.approx(128 * 141 * 1.0737 * 0.9 - weights_gb, rel=0.02)


def simulated_hit_rate(path, tokens):
    settings = [
        f"cluster.storage.capacity_gb={tokens * TOKEN_GB}",
        f"cluster.storage.block_tokens={BLOCK_TOKENS}",
    ]
    result = twin.simulate(twin.load_scenario("paper-qwen32b", path, settings=settings))
    return result.hit_tokens_by_tier["storage"] / result.tokens["input"]


def test_the_simulators_store_hits_as_the_curve_says(tmp_path):
    rows = branching_requests(random.Random(0), 200)
    spaced = [row | {"timestamp": number * 10_000} for number, row in enumerate(rows)]
    path = write_lines(tmp_path / "trace.jsonl", spaced)
    sizes_tokens = [320, 1280, 3200]
    expected = [simulated_hit_rate(path, tokens) for tokens in sizes_tokens]
    assert asked_hit_rates(curve_of(path, sizes_tokens)) == pytest.approx(expected, abs=0.002)
    assert expected[-1] > expected[0] + 0.2
