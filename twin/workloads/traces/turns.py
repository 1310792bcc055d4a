"""Twinpath's own table: one row a turn, in order, though trajectories may interleave."""

from collections.abc import Iterable, Iterator

from twin.io.records import Record, normalise_key
from twin.workloads.trajectory import Trajectory, Turn

KEYS = ("trajectory", "input_tokens", "output_tokens", "hit_tokens")
_TOTALS = {"total", "totals", "grandtotal", "sum"}


def read(records: Iterable[Record], notes: list[str]) -> Iterator[Trajectory]:
    turns: dict[str, list[Turn]] = {}
    starts: dict[str, float] = {}
    for record in records:
        if normalise_key(name := record.text("trajectory")) in _TOTALS:
            raise record.error("trajectory", "which looks like a row of totals; remove it, or rename it")
        input_tokens = record.count("input_tokens")
        if (hit_tokens := record.count("hit_tokens")) > input_tokens:
            raise record.error("hit_tokens", f"but cannot exceed input_tokens, {input_tokens}")
        if record.has("start_s"):
            starts.setdefault(name, record.number("start_s"))
        turn = Turn(input_tokens, record.count("output_tokens"), hit_tokens, record.number("think_time_s", 0))
        turns.setdefault(name, []).append(turn)
    return (Trajectory(its_turns, starts.get(name)) for name, its_turns in turns.items())
