"""Azure's LLM inference traces: dated requests, with nothing about prefixes."""

from collections.abc import Iterable, Iterator

from twin.io.records import Record
from twin.workloads.trace_format import TraceFormat
from twin.workloads.trajectory import Trajectory, Turn


def read(records: Iterable[Record], notes: list[str]) -> Iterator[Trajectory]:
    notes.append("Azure traces do not record shared prefixes, so no request hits the cache.")
    for record in records:
        turn = Turn(record.count("ContextTokens"), record.count("GeneratedTokens"))
        yield Trajectory((turn,), start_s=record.timestamp("TIMESTAMP"))


FORMAT = TraceFormat("azure", ("TIMESTAMP", "ContextTokens", "GeneratedTokens"), read, is_table=True)
