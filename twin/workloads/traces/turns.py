"""Twinpath's own turns table: one row for each turn, in order, though trajectories may interleave."""

from collections import defaultdict
from collections.abc import Iterable, Iterator

from twin.io.records import Record
from twin.workloads.trace_format import TraceFormat, refuse_totals
from twin.workloads.trajectory import Trajectory, Turn, TurnTable

COLUMNS = ("trajectory", "input_tokens", "output_tokens", "hit_tokens")


def read(records: Iterable[Record], notes: list[str]) -> Iterator[Trajectory]:
    turns_by_trajectory = defaultdict[str, TurnTable](lambda: TurnTable([], [], []))
    starts_s: dict[str, float] = {}
    for record in records:
        name = record.text("trajectory")
        refuse_totals(record, "trajectory")
        turns_by_trajectory[name].append(_read_turn(record))
        if record.has("start_s"):
            starts_s.setdefault(name, record.number("start_s"))
    for name, turns in turns_by_trajectory.items():
        yield Trajectory(turns, starts_s.get(name))


def _read_turn(record: Record) -> Turn:
    input_tokens = record.count("input_tokens")
    hit_tokens = record.count("hit_tokens")
    if hit_tokens > input_tokens:
        raise record.error("hit_tokens", f"but cannot exceed input_tokens, {input_tokens}")
    return Turn(
        input_tokens=input_tokens,
        output_tokens=record.count("output_tokens"),
        hit_tokens=hit_tokens,
        think_s=record.number("think_time_s", default=0),
    )


FORMAT = TraceFormat("turns", COLUMNS, read, is_table=True, optional_keys=("think_time_s", "start_s"))
