"""Generated workloads, and reading traces."""

import gzip
import json
import subprocess
import sys
from itertools import islice

import numpy as np
import pytest

from tests.support import TURNS
from twin import InputError
from twin.specs.workload import Workload
from twin.workloads import traces
from twin.workloads.generate import generate_turns
from twin.workloads.steady import TYPICAL_TPOT_S, TYPICAL_TTFT_S, SteadyTrajectories
from twin.workloads.traces import read_trace
from twin.workloads.trajectory import Trajectory, Turn, TurnTable

PUBLISHED = {
    "agent-32k": (60, 608, 148, 28_639, 17_183),
    "agent-48k": (106, 474, 172, 42_607, 25_120),
    "agent-64k": (157, 429, 176, 55_958, 32_721),
}
CLEAN = TURNS + "a,1200,30,0,\nb,50,0,0,\na,1500,40,1216,2.5\n"


def generated(preset="agent-64k", seed=0, agents=500, **options):
    return list(islice(generate_turns(Workload(preset=preset, agents=agents, **options), seed, 64), agents))


def final_lengths(agents):
    return np.array([table.input_tokens[-1] + table.output_tokens[-1] for table in agents])


def five_means(agents):
    """Return the means of turns, appended tokens, generated tokens, final length and context length."""
    finals = final_lengths(agents)
    turns = np.array([len(table) for table in agents])
    outputs = np.array([sum(table.output_tokens) for table in agents])
    contexts = np.concatenate([table.input_tokens for table in agents])
    return [each.mean() for each in (turns, (finals - outputs) / turns, outputs / turns, finals, contexts)]


@pytest.mark.parametrize("seed", range(3))
@pytest.mark.parametrize("preset", PUBLISHED)
def test_generated_workloads_meet_the_five_published_means(preset, seed):
    agents = generated(preset, seed)
    assert five_means(agents) == pytest.approx(PUBLISHED[preset], rel=0.05)
    assert final_lengths(agents).max() <= int(preset[-3:-1]) * 1024


@pytest.mark.parametrize("preset", PUBLISHED)
def test_even_a_hundred_trajectories_meet_the_means(preset):
    """With independent random points, the means of turns and of appended tokens would be off by about 10%."""
    means = np.array([five_means(generated(preset, seed, agents=100)) for seed in range(20)])
    errors = means / PUBLISHED[preset] - 1
    assert np.sqrt(np.mean(errors**2, axis=0)).max() < 0.03


@pytest.mark.parametrize("agents", [1, 3])
def test_a_seed_fixes_the_trajectories_of_every_batch(agents):
    def first_trajectories(seed):
        stream = generate_turns(Workload(preset="agent-32k", agents=agents), seed, 64)
        return [list(table) for table in islice(stream, 3 * agents)]

    assert first_trajectories(0) == first_trajectories(0) != first_trajectories(1)


def test_a_replay_does_not_import_what_only_the_generator_needs(write):
    script = (
        "import sys, twin; twin.simulate(twin.load_scenario('paper-27b', trace=sys.argv[1])); "
        "print(*sys.modules)"
    )
    modules = subprocess.check_output([sys.executable, "-c", script, write("turns.csv", CLEAN)], text=True)
    assert "twin.workloads.generate" in modules.split()
    assert "scipy.stats" not in modules.split()


def test_longer_appends_end_a_trajectory_sooner():
    assert sum(map(len, generated(append_scale=3))) < 0.7 * sum(map(len, generated()))


def test_tool_and_think_time():
    waits_s = np.concatenate([each.think_s for each in generated(tool_s=2, think_s=100, think_share=0.1)])
    assert waits_s.mean() == pytest.approx(12, rel=0.05)


def test_a_table_yields_named_turns_from_any_turn_on():
    table = TurnTable(input_tokens=[100, 200], output_tokens=[10, 20], hit_tokens=[0, 64])
    assert [turn.think_s for turn in table] == [0, 0]
    table.set_think_times([1.5, 2.5])
    last = Turn(input_tokens=200, output_tokens=20, hit_tokens=64, think_s=2.5)
    assert list(table) == [Turn(input_tokens=100, output_tokens=10, think_s=1.5), last]
    assert list(table.starting_at(1)) == [last]


def test_a_steady_population_starts_in_turns_in_proportion_to_their_length():
    source = SteadyTrajectories(Workload(preset="agent-64k", agents=500), seed=0, block_tokens=64)
    first_turns = [next(iter(start.trajectory.turns)) for start in source.start_midway(5000)]
    turns = [turn for table in generated() for turn in table]
    durations_s = [TYPICAL_TTFT_S + TYPICAL_TPOT_S * turn.output_tokens for turn in turns]
    for field in "input_tokens", "output_tokens":
        expected = np.average([getattr(turn, field) for turn in turns], weights=durations_s)
        assert np.mean([getattr(turn, field) for turn in first_turns]) == pytest.approx(expected, rel=0.03)
    assert source.start_midway(0) == []


def read(write, content, name="trace"):
    return [each._replace(turns=list(each.turns)) for each in read_trace(write(name, content), [])]


def test_the_turns_table(write):
    assert read(write, CLEAN) == [
        Trajectory([Turn(1200, 30), Turn(1500, 40, 1216, 2.5)]),
        Trajectory([Turn(50, 0)]),
    ]


@pytest.mark.parametrize(
    "saved",
    [
        "\ufeff" + CLEAN.replace("\n", "\r\n"),
        CLEAN.replace(",", ";").replace("2.5", "2,5"),
        CLEAN.replace(",", "\t"),
        CLEAN.replace(TURNS, TURNS.upper().replace("_", " ")),
        "Exported turns\n\n" + CLEAN.replace("\nb", "\n,,,,\n\nb"),
        CLEAN.replace("1200", '"1,200"').replace("1500", "1500.0"),
        gzip.compress(CLEAN.encode(), mtime=0),
    ],
)
def test_a_table_as_people_save_it(write, saved):
    assert read(write, saved) == read(write, CLEAN)


@pytest.mark.parametrize(
    ("content", "message"),
    [
        (TURNS, "holds no requests"),
        (TURNS + "a,12,-1,0,\n", "line 2: output_tokens is '-1'"),
        (TURNS + "a,12,1,13,\n", "cannot exceed input_tokens"),
        (TURNS + "a,12,1,,\n", "hit_tokens is missing"),
        (TURNS + "a,12,1,0,\nTotal,12,1,0,\n", "line 3: .* a row of totals"),
        (TURNS + "a,1.200,1,0,\n", "may be a fraction or thousands"),
        (TURNS + "a,12,1,0,nan\n", "think_time_s is 'nan'"),
        (TURNS + "a,1,200,1,0,3\n", "more cells than the header"),
        ("trajectory,input_tokens,output_tokens\n", "the header lacks hit_tokens"),
        ('{"timestamp": 0}\n', "in no known trace format"),
        ('\n{"timestamp": 0 "x"}\n', "line 2 is not valid JSON"),
        ("TIMESTAMP,ContextTokens,GeneratedTokens\n03/04/2023 10:00,1,1\n", "not certain"),
        (CLEAN.encode("utf-16"), "not UTF-8"),
        (gzip.compress(CLEAN.encode(), mtime=0)[:-9], "cannot read"),
    ],
)
def test_a_bad_trace_names_its_fault(write, content, message):
    with pytest.raises(InputError, match=message):
        read(write, content)


def test_azure_dates_in_other_spellings(write):
    rows = "2023-11-16 18:15:46.6805900,374,44\n16 Nov 2023 18:15:50,396,109\n"
    first, second = read(write, "TIMESTAMP,ContextTokens,GeneratedTokens\n" + rows)
    assert second.start_s - first.start_s == pytest.approx(3.31941, abs=1e-5)


def test_burstgpt_leaves_out_failures_and_says_so(write):
    header = "Timestamp,Model,Request tokens,Response tokens,Total tokens,Log Type\n"
    notes = []
    found = read_trace(write("b.csv", header + "5,GPT-4,472,18,490,API log\n9,GPT-4,7,0,7,API log\n"), notes)
    assert found == [Trajectory((Turn(472, 18),), 5)]
    assert "Left out 1 " in notes[-1]


def test_bailian_blocks_are_chained(write):
    row = {"chat_id": 1, "parent_chat_id": -1, "timestamp": 2.5, "input_length": 32, "output_length": 1}
    first, second = read(write, "\n".join(json.dumps(row | {"hash_ids": ids}) for ids in ([1, 7], [2, 7])))
    assert (first.start_s, first.block_tokens) == (2.5, 16)
    assert not set(first.turns[0].blocks) & set(second.turns[0].blocks)


def test_claude_code_sub_agents_share_blocks_within_a_file_only(write, tmp_path):
    request = {"t": 0, "in": 70, "out": 3, "hash_ids": [1]}
    run = json.dumps({"requests": [request, {"type": "subagent", "requests": [request]}]}, indent=2)
    write("runs/a.json", run)
    write("runs/b.json.gz", gzip.compress(run.encode(), mtime=0))
    main, sub_agent, other, _ = (each.turns[0].blocks for each in read_trace(tmp_path / "runs", []))
    assert main == sub_agent != other


NEW_FORMAT = """
from twin.workloads.trace_format import TraceFormat
from twin.workloads.trajectory import Trajectory, Turn


def read(records, notes):
    for record in records:
        yield Trajectory([Turn(record.count("prompt"), record.count("answer"))])


FORMAT = TraceFormat("newcomer", ("prompt", "answer"), read, is_table=True)
"""


@pytest.fixture
def new_format(write, monkeypatch):
    """Give the package of formats one more file, and change nothing else."""
    folder = write("formats/newcomer.py", NEW_FORMAT).parent
    monkeypatch.setattr(traces, "__path__", [*traces.__path__, str(folder)])
    traces.trace_formats.cache_clear()
    yield
    traces.trace_formats.cache_clear()
    sys.modules.pop(f"{traces.__name__}.newcomer", None)


@pytest.mark.parametrize("content", ["prompt,answer\n7,3\n", '{"prompt": 7, "answer": 3}\n'])
def test_a_trace_format_is_one_new_file(write, new_format, content):
    assert read(write, content) == [Trajectory([Turn(7, 3)])]


@pytest.mark.parametrize("engines", [2, 8, 16])
def test_engines_that_take_trajectories_in_turn_get_a_like_mix(engines):
    stream = generate_turns(Workload(preset="agent-64k", agents=1024), seed=0, block_tokens=64)
    turns = [len(table) for table in islice(stream, 1024)]
    turns_by_engine = [sum(turns[engine::engines]) for engine in range(engines)]
    assert max(turns_by_engine) < 1.5 * min(turns_by_engine)
