"""TraceLab's rounds: a session is a trajectory, and its reported prefix tokens are the hits."""

from collections.abc import Iterable, Iterator
from typing import NamedTuple

from twin.io.records import Record
from twin.workloads.trajectory import Trajectory, Turn

KEYS = ("session_id", "round_index", "input_tokens_total", "output_tokens")

_INPUT_EVENTS = ("user_message", "tool_result")


class _Round(NamedTuple):
    turn: Turn
    asked_at: float | None
    answered_at: float | None


def read(records: Iterable[Record], notes: list[str]) -> Iterator[Trajectory]:
    sessions: dict[str, list[tuple[int, _Round]]] = {}
    for record in records:
        sessions.setdefault(record.text("session_id"), []).append(
            (record.count("round_index"), _round(record))
        )
    for rounds in sessions.values():
        turns, answered_at = [], None
        for _, this in sorted(rounds, key=lambda pair: pair[0]):
            think_s = max(0, this.asked_at - answered_at) if this.asked_at and answered_at else 0
            turns.append(this.turn._replace(think_s=think_s))
            answered_at = this.answered_at
        yield Trajectory(turns)


def _round(record: Record) -> _Round:
    input_tokens = record.count("input_tokens_total")
    if (hit_tokens := record.count("prefix_tokens")) > input_tokens:
        raise record.error("prefix_tokens", f"but cannot exceed input_tokens_total, {input_tokens}")
    inputs, outputs = list[float](), list[float]()
    for item in record.items("timing_events") if record.has("timing_events") else ():
        event = Record.from_json(record.where, item)
        if event.has("timestamp"):
            (inputs if event.text("event_type") in _INPUT_EVENTS else outputs).append(
                event.moment("timestamp")
            )
    turn = Turn(input_tokens, record.count("output_tokens"), hit_tokens)
    return _Round(turn, max(inputs, default=None), max(outputs, default=None))
