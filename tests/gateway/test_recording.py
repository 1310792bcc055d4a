"""The turns table that `--record` writes."""

import csv
import resource
import signal
from contextlib import closing, contextmanager

import pytest

from agents.gateway.served import ServedRequest
from agents.gateway.tokens.prefixes import Prompt
from agents.gateway.turns_table import HEADER, TurnsTable
from tests.support import play
from twin.errors import InputError


@pytest.fixture
def path(tmp_path):
    return tmp_path / "turns.csv"


def turn(keys, arrived_at, ended_at):
    prompt = Prompt(keys, 100 * len(keys), 0, 0, conversation_key=keys[0])
    return ServedRequest(prompt, {}, prompt.tokens, 0, 50, True, arrived_at, arrived_at, arrived_at, ended_at)


def record(path, *turns):
    with closing(TurnsTable(path)) as table:
        for each in turns:
            table.add(each)
    return list(csv.DictReader(path.read_text(encoding="utf-8-sig").splitlines()))


@contextmanager
def disk_of(size_bytes):
    """The kernel cuts a write short at this size, and fails the next, just as when a disk fills."""
    limits = resource.getrlimit(resource.RLIMIT_FSIZE)
    handler = signal.signal(signal.SIGXFSZ, signal.SIG_IGN)
    resource.setrlimit(resource.RLIMIT_FSIZE, (size_bytes, limits[1]))
    try:
        yield
    finally:
        resource.setrlimit(resource.RLIMIT_FSIZE, limits)
        signal.signal(signal.SIGXFSZ, handler)


def test_rollouts_of_one_prompt_are_trajectories_of_their_own_and_each_goes_on(path):
    firsts = [turn([1], 0, 4 + rollout / 100) for rollout in range(32)]
    seconds = [turn([1, 100 + rollout], 4.005 + rollout / 100, 9 - rollout / 100) for rollout in range(32)]
    rows = record(path, *firsts, *reversed(seconds))
    assert len({row["trajectory"] for row in rows[:32]}) == 32
    assert all(row["start_s"] for row in rows[:32])
    assert [row["trajectory"] for row in reversed(rows[32:])] == [row["trajectory"] for row in rows[:32]]
    assert {row["think_time_s"] for row in rows[32:]} == {"0.0050"}


def test_a_prompt_that_came_before_the_last_answer_does_not_wait_for_it(path):
    rows = record(path, turn([1], 0, 2), turn([1, 2], 1, 3), turn([1, 2, 3], 3.5, 4))
    assert rows[0]["trajectory"] != rows[1]["trajectory"] == rows[2]["trajectory"]
    assert rows[2]["think_time_s"] == "0.5000"


def test_a_full_disk_leaves_whole_rows_and_the_recording_goes_on_afterwards(path, monkeypatch):
    errors = []
    monkeypatch.setattr("agents.gateway.turns_table.log.error", lambda _, problem: errors.append(problem))
    with closing(TurnsTable(path)) as table:
        table.add(turn([1], 0, 1))
        whole = path.read_bytes()
        with disk_of(len(whole) + 20):
            table.add(turn([1, 2], 1, 2))
            table.add(turn([7], 1, 2))
        assert path.read_bytes() == whole
        assert errors == [table.problem]
        table.add(turn([1, 2, 3], 2, 3))
        assert table.problem is None
    assert play(trace=path).requests.completed == 2


@pytest.mark.parametrize("start", ["", HEADER], ids=["new", "with no line end"])
def test_a_disk_that_is_full_from_the_start_only_delays_the_recording(path, start, monkeypatch):
    monkeypatch.setattr("agents.gateway.turns_table.log.disabled", True)  # The limit is on every file.
    path.write_text(start)
    with disk_of(len(start)):
        table = TurnsTable(path)
        table.add(turn([1], 0, 1))
    assert "are not being recorded" in table.problem
    table.add(turn([2], 1, 2))
    table.add(turn([3], 2, 3))
    table.close()
    assert play(trace=path).requests.completed == 2


@pytest.mark.parametrize(
    ("ending", "kept_rows"),
    [("", 0), ("\r\nt1,100,5", 0), ("\r\nt1,100,50,0,,17", 0), ("\r\nt1,100,50,0,,17.0000", 1)],
)
def test_a_file_that_ends_within_a_row_is_mended_before_it_grows(path, ending, kept_rows):
    path.write_bytes(f"\ufeff{HEADER}{ending}".encode())
    rows = record(path, turn([1], 0, 1))
    assert [row["output_tokens"] for row in rows] == ["50"] * (kept_rows + 1)


@pytest.mark.parametrize("content", [b"notes", b"\xff\xfe\0", b"\n\nnotes"])
def test_another_file_is_refused_and_left_alone(path, content):
    path.write_bytes(content)
    with pytest.raises(InputError, match="something other than a recording"):
        TurnsTable(path)
    assert path.read_bytes() == content


@pytest.mark.parametrize(("start", "kept_rows"), [("", 0), (f"{HEADER}\r\nt1,100,50,0,,17.0000\r\nt2,1", 1)])
def test_the_zeros_that_a_power_cut_leaves_at_the_end_are_removed(path, start, kept_rows):
    path.write_bytes(start.encode() + bytes(70_000))
    rows = record(path, turn([1], 0, 1))
    assert [row["output_tokens"] for row in rows] == ["50"] * (kept_rows + 1)
    assert b"\0" not in path.read_bytes()
