"""Qwen-Bailian's traces: Mooncake's keys, with times in seconds and blocks of 16 tokens."""

from collections.abc import Iterable, Iterator

from twin.io.records import Record
from twin.workloads.traces import mooncake
from twin.workloads.trajectory import Trajectory

KEYS = ("chat_id", *mooncake.KEYS)


def read(records: Iterable[Record], notes: list[str]) -> Iterator[Trajectory]:
    return mooncake.stamped_requests(records, unit_s=1, block_tokens=16)
