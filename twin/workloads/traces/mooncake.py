"""Mooncake's traces: times in milliseconds, and blocks of 512 tokens whose ids hold across the file."""

from collections.abc import Iterable, Iterator

from twin.io.records import Record
from twin.workloads.traces.blocks import chained_blocks
from twin.workloads.trajectory import Trajectory, Turn

KEYS = ("timestamp", "input_length", "output_length", "hash_ids")


def read(records: Iterable[Record], notes: list[str]) -> Iterator[Trajectory]:
    return stamped_requests(records, unit_s=1e-3, block_tokens=512)


def stamped_requests(records: Iterable[Record], unit_s: float, block_tokens: int) -> Iterator[Trajectory]:
    for record in records:
        turn = Turn(
            record.count("input_length"), record.count("output_length"), blocks=chained_blocks(record)
        )
        yield Trajectory((turn,), record.number("timestamp") * unit_s, block_tokens)
