"""Qwen-Bailian's traces: Mooncake's keys, with times in seconds and smaller blocks."""

from collections.abc import Iterable, Iterator

from twin.io.records import Record
from twin.workloads.trace_format import TraceFormat
from twin.workloads.traces import mooncake
from twin.workloads.trajectory import Trajectory

BLOCK_TOKENS = 16


def read(records: Iterable[Record], notes: list[str]) -> Iterator[Trajectory]:
    return mooncake.read_requests(records, time_unit_s=1, block_tokens=BLOCK_TOKENS)


FORMAT = TraceFormat("bailian", ("chat_id", *mooncake.FORMAT.keys), read)
