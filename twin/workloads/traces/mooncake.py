"""Mooncake's traces: times in milliseconds, and block ids that hold across the file."""

from collections.abc import Iterable, Iterator

from twin.io.records import Record
from twin.workloads.trace_format import TraceFormat, chained_blocks
from twin.workloads.trajectory import Trajectory, Turn

BLOCK_TOKENS = 512


def read(records: Iterable[Record], notes: list[str]) -> Iterator[Trajectory]:
    return read_requests(records, time_unit_s=1e-3, block_tokens=BLOCK_TOKENS)


def read_requests(records: Iterable[Record], time_unit_s: float, block_tokens: int) -> Iterator[Trajectory]:
    """Yield each request as a trajectory of one turn, which starts at the request's timestamp."""
    for record in records:
        turn = Turn(
            input_tokens=record.count("input_length"),
            output_tokens=record.count("output_length"),
            blocks=chained_blocks(record),
        )
        start_s = record.number("timestamp") * time_unit_s
        yield Trajectory((turn,), start_s, block_tokens)


FORMAT = TraceFormat("mooncake", ("timestamp", "input_length", "output_length", "hash_ids"), read)
