"""The traces of other tools: Mooncake's rows in their variants, and the tables of other simulators."""

import json
import random

import pytest

from tests.support import play, scenario_of
from twin import InputError
from twin.simulator.reference.run import simulate_reference
from twin.workloads.load import load_workload, profile
from twin.workloads.traces import read_trace
from twin.workloads.trajectory import Trajectory, Turn


def lines(*rows):
    return "".join(json.dumps(row) + "\n" for row in rows)


def row(input_length, ids=None, **keys):
    hashes = {} if ids is None else {"hash_ids": list(ids)}
    return {"input_length": input_length, "output_length": 50} | hashes | keys


@pytest.fixture
def notes():
    return []


@pytest.fixture
def read(write, notes):
    return lambda content: read_trace(write("trace", content), notes)


def requests_of(trajectories):
    """Return each trajectory's start, and its turns as (input, output, given hit, think time)."""
    return [(each.start_s, [tuple(turn[:4]) for turn in each.turns]) for each in trajectories]


def ideal_hit_tokens(trajectories):
    turns = sum(len(trajectory.turns) for trajectory in trajectories)
    return round(profile(trajectories).mean_prompt.hit_tokens * turns)


@pytest.mark.parametrize("has_partial_block", [True, False])
@pytest.mark.parametrize("size", [1, 16, 48, 64, 100, 256, 512, 528, 1024, 4096])
def test_the_block_size_follows_from_the_lengths_and_the_ids(read, notes, size, has_partial_block):
    lengths = random.Random(size).choices(range(1, 40 * size), k=60)
    rounding = size - 1 if has_partial_block else 0
    rows = [row(length, range((length + rounding) // size), timestamp=0) for length in lengths]
    assert {trajectory.block_tokens for trajectory in read(lines(*rows))} == {size}
    assert any(f"read as {size:,} tokens" in note for note in notes) == (size != 512)


def test_blocks_of_64_hit_64_tokens_each(write):
    rows = [
        row(8192, [*range(16), *range(1000 * n, 1000 * n + 112)], timestamp=2e4 * n) for n in (1, 2, 3, 4)
    ]
    result = play("paper-qwen32b", trace=write("trace.jsonl", lines(*rows)))
    assert result.tokens["hit"] == 3 * 16 * 64
    assert "blocks are read as 64 tokens" in result.warnings[0]


def test_a_file_that_fits_several_sizes_says_so_unless_it_states_one(read, notes):
    assert read(lines(row(96, [1, 2], timestamp=0)))[0].block_tokens == 64
    assert "Other sizes from 33 to 95 fit too" in notes.pop()
    assert read(lines(row(96, [1, 2], timestamp=0, block_size=48)))[0].block_tokens == 48
    assert notes == []


def test_ids_that_cover_only_a_prefix_are_read_at_the_usual_size_with_a_note(read, notes):
    found = read(lines(row(1100, [1, 2], timestamp=0), row(9000, [1, 2], timestamp=1)))
    assert ideal_hit_tokens(found) == 1024
    assert "No one block size fits" in notes[0]


def test_rows_with_no_hashes_hit_nothing(write):
    result = play(trace=write("trace.jsonl", lines(row(1200, timestamp=0), row(1800, timestamp=9000))))
    assert result.tokens == {"input": 3000, "hit": 0, "output": 100}
    assert result.jct_s > 9
    assert "no request hits the cache" in result.warnings[0]


def test_a_row_with_no_hashes_among_others_shares_nothing(write):
    rows = row(1024, [1, 2]), row(300), row(300, []), row(1024, [1, 2])
    timed = [each | {"timestamp": 5000 * number} for number, each in enumerate(rows)]
    assert play(policy="adaptive", trace=write("trace.jsonl", lines(*timed))).tokens["hit"] == 1024


def test_rows_with_no_times_follow_the_rows_whose_prefix_they_share(write):
    rows = row(1200, [1, 2, 3]), row(1800, [1, 2, 4, 5]), row(1024, [1, 6]), row(1536, [1, 6, 7]), row(9, [8])
    trace = write("trace.jsonl", lines(*rows))
    for result in play(trace=trace), simulate_reference(scenario_of(trace=trace)):
        assert result.requests.completed == 5
        assert result.tokens["hit"] == 1024 + 512 + 1024
        assert any("no arrival times" in warning for warning in result.warnings)
    assert load_workload(scenario_of(trace=trace)).starts_s == [0, 0]


def test_a_long_conversation_may_branch_at_every_turn(write):
    turns = 1100  # Python's recursion stops at 1,000.
    rows = []
    for turn in range(1, turns + 1):
        history = list(range(turn))
        rows += [row(16 * turn, history), row(16 * (turn + 1), [*history, -turn])]
    result = play(trace=write("trace.jsonl", lines(*rows)))
    assert result.requests.completed == 2 * turns


def test_rows_with_no_times_arrive_one_by_one_at_a_rate(write):
    trace = write("trace.jsonl", lines(*(row(1024, [0, number]) for number in range(1, 401))))
    starts_s = load_workload(scenario_of(trace=trace, workload__rate=2)).starts_s
    assert len(starts_s) == 400
    assert starts_s[-1] == pytest.approx(200, rel=0.2)


def test_a_sessions_rows_wait_their_delay_after_the_answer(read, notes):
    first = row(1000, [1, 2], session_id="a", timestamp=2000)
    other = row(700, [8, 9], session_id="b", timestamp=3000)
    found = read(lines(first, other, row(1500, [1, 3, 4], session_id="a", delay=2500)))
    assert requests_of(found) == [(2, [(1000, 50, 0, 0), (1500, 50, 0, 2.5)]), (3, [(700, 50, 0, 0)])]
    assert ideal_hit_tokens(found) == 512
    assert "read as a whole prompt" in notes[0]


def test_a_session_whose_rows_shrink_is_read_as_increments(read, notes):
    rows = [row(1024, [1, 2], session_id="a"), row(100, [3], session_id="a", delay=1000)]
    rows += [row(600, [1, 4], session_id="b"), row(70, [5], session_id="a")]
    assert requests_of(read(lines(*rows))) == [
        (None, [(1024, 50, 0, 0), (1174, 50, 1074, 1), (1294, 50, 1224, 0)]),
        (None, [(600, 50, 512, 0)]),
    ]
    assert "as AIPerf replays it" in notes[0]


def test_dynamos_other_names_and_a_table_give_the_same(read):
    expected = read(lines(row(1000, [1, 2], timestamp=1500)))
    aliased = {"created_time": 1500, "input_tokens": 1000, "output_tokens": 50, "hash_ids": [1, 2]}
    assert read(lines(aliased)) == expected
    assert read('timestamp,input_length,output_length,hash_ids\n1500,1000,50,"[1, 2]"\n') == expected


def test_bailian_keeps_its_seconds_without_hashes(read):
    assert requests_of(read(lines(row(32, chat_id=1, timestamp=2.5)))) == [(2.5, [(32, 50, 0, 0)])]


@pytest.mark.parametrize(
    "table",
    [
        "arrived_at,num_prefill_tokens,num_decode_tokens\n0.0,374,44\n4.5,396.0,109\n",
        "request_id,request_type,application_id,arrival_timestamp,batch_size,prompt_size,token_size\n"
        "0,2,0,0.0,1,374,44\n1,2,0,4.5,1,396,109\n",
        "input_toks\toutput_toks\tarrival_time_ns\n374\t44\t90000000000000\n396\t109\t90004500000000\n",
        "request_id,session_id,round_index,prefix_group,prefix_length,input_tokens,output_tokens,"
        "server_input_tokens,arrival_time_us\n0,,0,,0,374,44,0,1700000000000000\n1,,0,,0,390,109,396,1700000004500000\n",
        "TIMESTAMP,ContextTokens,GeneratedTokens\n"
        "2024-05-10 00:00:00+00:00,374,44\n2024-05-10 00:00:04.500000+00:00,396,109\n",
        "TIMESTAMP,NumImages,ContextTokens,GeneratedTokens\n"
        "2024-10-15T12:00:00.269Z,0,374,44\n2024-10-15T12:00:04.769Z,1,396,109\n",
    ],
    ids=["vidur", "splitwise-sim", "llmservingsim", "blis", "azure 2024", "azure multimodal"],
)
def test_the_tables_of_other_simulators(read, notes, table):
    first, second = read(table)
    assert [*first.turns, *second.turns] == [Turn(374, 44), Turn(396, 109)]
    assert second.start_s - first.start_s == pytest.approx(4.5, abs=1e-4)
    assert len(notes) == 1
    assert "no request hits the cache" in notes[0]


def test_a_time_in_millions_may_have_separators(read):
    assert read('input_toks,output_toks,arrival_time_ns\n3,4,"2,500,000,000"\n')[0].start_s == 2.5


def test_vidurs_lengths_alone_are_a_batch(read, notes):
    table = "num_prefill_tokens,num_decode_tokens,num_total_tokens,pd_ratio\n3772,54,3826,69.85\n"
    assert read(table) == [Trajectory([Turn(3772, 54)])]
    assert "no arrival times" in notes[-1]


def test_vidurs_ids_cover_the_answer_and_may_fill_a_long_cell(read):
    header = "arrived_at,num_prefill_tokens,num_decode_tokens,block_hash_ids,block_size,session_id\n"
    found = read(f'{header}0,32,16,"[0, 1, 2]",16,0\n9,480000,1,"{list(range(30_000))}",16,0\n')
    assert ideal_hit_tokens(found) == 48


def test_llmservingsims_sessions_wait_for_tools_and_share_their_tokens(read):
    def call(tokens, **keys):
        return {"input_toks": len(tokens), "output_toks": 5, "input_tok_ids": list(tokens)} | keys

    calls = [call(range(40), tool_duration_ns=2e9), call(range(70), tool_duration_ns=0)]
    session = {"session_id": "s", "arrival_time_ns": 1e9, "sub_requests": calls}
    found = read(lines(session, call([*range(20), *range(20)], arrival_time_ns=4e9)))
    assert requests_of(found) == [(1, [(40, 5, 0, 0), (70, 5, 0, 2)]), (4, [(40, 5, 0, 0)])]
    assert ideal_hit_tokens(found) == 32 + 16


BLIS = "session_id,round_index,prefix_group,prefix_length,input_tokens,output_tokens,arrival_time_us"


def test_bliss_prefix_comes_before_its_input_and_is_shared_in_a_group(read):
    found = read(f"{BLIS}\n,0,g,1000,200,5,0\n,0,g,1000,300,5,1000000\n,0,h,1000,200,5,2000000\n")
    assert [trajectory.turns[0].input_tokens for trajectory in found] == [1200, 1300, 1200]
    assert ideal_hit_tokens(found) == 1000 // 16 * 16


def test_bliss_converted_sessions_accumulate_until_they_are_reset(read):
    rows = "s,0,,0,1000,50,0,,\ns,2,,0,0,10,0,0,400\ns,1,,0,200,30,0,1500000,\ns,3,,0,90,10,0,0,\n"
    (session,) = read(f"{BLIS},think_time_us,input_tokens_reset\n{rows}")
    assert session.turns == [Turn(1000, 50), Turn(1250, 30, 1050, 1.5), Turn(400, 10), Turn(500, 10, 410)]


def test_a_folder_gives_each_note_once(write, tmp_path, notes):
    for name in "a.tsv", "b.tsv":
        write(f"traces/{name}", "input_toks\toutput_toks\tarrival_time_ns\n3\t4\t0\n")
    assert len(read_trace(tmp_path / "traces", notes)) == 2
    assert len(notes) == 1


@pytest.mark.parametrize(
    ("content", "message"),
    [
        (lines(row(640, range(10)), row(5120, range(10))), "line 1 has 10 ids for 640 tokens, but .*line 2"),
        (lines(row(3, range(10))), "no one block size fits the trace: .*line 1 has 10 ids for 3 tokens;"),
        (lines(row(64, [1], block_size=64), row(64, [1], block_size=32)), "but was 64 before"),
        (lines(row(64, [1], block_size=0)), "block_size is 0"),
        (lines(row(64, timestamp=5), row(64)), "line 2 has no arrival time"),
        (lines(row(64, ["a"])), "must be a list of whole numbers"),
        (lines({"text_input": "Hello", "output_length": 4}), "only a tokenizer can count"),
        (lines(row(64), {"input_length": 4}), "line 2: output_length is missing"),
        (lines(row(10**8, session_id="a"), row(9, session_id="a")), "line 2: with its session's history"),
        ("arrival_timestamp,batch_size,prompt_size,token_size\n0,4,10,10\n", "batch_size is '4'"),
        (f"{BLIS}\ns,0,,0,9,9,0\nTotal,0,,0,9,9,0\n", "line 3: .* a row of totals"),
        (f"{BLIS}\n,0,g,,9,9,0\n", "prefix_length is missing"),
        ("arrived_at,num_prefill_tokens\n0,1\n", "the header lacks num_decode_tokens"),
    ],
)
def test_a_bad_trace_names_its_fault(read, content, message):
    with pytest.raises(InputError, match=message):
        read(content)
