"""BurstGPT's traces: times in seconds, with nothing about prefixes. An empty response marks a failure."""

from collections.abc import Iterable, Iterator

from twin.io.records import Record
from twin.workloads.trajectory import Trajectory, Turn

KEYS = ("Timestamp", "Request tokens", "Response tokens")


def read(records: Iterable[Record], notes: list[str]) -> Iterator[Trajectory]:
    notes.append("BurstGPT traces do not record shared prefixes, so no request hits the cache.")
    failed = 0
    for record in records:
        if output_tokens := record.count("Response tokens"):
            yield Trajectory(
                (Turn(record.count("Request tokens"), output_tokens),), record.number("Timestamp")
            )
        else:
            failed += 1
    if failed:
        notes.append(f"Left out {failed:,} of the trace's requests, which it marks as failed.")
