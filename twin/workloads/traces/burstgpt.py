"""BurstGPT's traces: times in seconds, with nothing about prefixes. An empty response marks a failure."""

from collections.abc import Iterable, Iterator

from twin.io.records import Record
from twin.workloads.trace_format import TraceFormat
from twin.workloads.trajectory import Trajectory, Turn


def read(records: Iterable[Record], notes: list[str]) -> Iterator[Trajectory]:
    notes.append("BurstGPT traces do not record shared prefixes, so no request hits the cache.")
    failed_requests = 0
    for record in records:
        output_tokens = record.count("Response tokens")
        if output_tokens == 0:
            failed_requests += 1
            continue
        turn = Turn(record.count("Request tokens"), output_tokens)
        yield Trajectory((turn,), start_s=record.number("Timestamp"))
    if failed_requests:
        notes.append(f"Left out {failed_requests:,} of the trace's requests, which it marks as failed.")


FORMAT = TraceFormat("burstgpt", ("Timestamp", "Request tokens", "Response tokens"), read, is_table=True)
