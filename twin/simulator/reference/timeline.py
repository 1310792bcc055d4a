"""A timeline of every request, in the Trace Event JSON format that Perfetto opens."""

from collections.abc import Iterator, Mapping
from enum import IntEnum
from pathlib import Path
from typing import Any, NamedTuple

import orjson

from twin.errors import InputError

MAX_SLICES = 1_000_000
"""A slice takes about 80 bytes of the file, and a browser struggles with much more JSON than this."""

MICROSECONDS = 1_000_000

SliceArgs = Mapping[str, str | float]
"""Perfetto shows these details when their slice is selected."""


class Track(IntEnum):
    """Each request has these rows. Slices on one row may not overlap, so each activity has its own."""

    REQUEST = 0
    WAIT = 1
    READ = 2
    LOAD = 3
    COMPUTE = 4
    SEND = 5
    WRITE = 6


class TimelineSlice(NamedTuple):
    track: Track
    name: str
    start_us: int
    end_us: int
    args: SliceArgs | None


class RequestTimeline:
    def __init__(self, run: "RunTimeline", title: str) -> None:
        self._run = run
        self.title = title
        self.slices: list[TimelineSlice] = []

    def add(self, track: Track, name: str, start_s: float, end_s: float, args: SliceArgs | None) -> None:
        """Round to whole microseconds, so that slices which touch cannot overlap by a rounding error."""
        start_us = round(start_s * MICROSECONDS)
        end_us = round(end_s * MICROSECONDS)
        if end_us > start_us:
            self._run.count_slice()
            self.slices.append(TimelineSlice(track, name, start_us, end_us, args))


class RunTimeline:
    """The format draws threads inside processes. Here a request is a process, and a track is a thread."""

    def __init__(self, path: Path) -> None:
        self._path = path
        self._requests: list[RequestTimeline] = []
        self._slices = 0
        self._require_writable()

    def add_request(self, title: str) -> RequestTimeline:
        request = RequestTimeline(self, title)
        self._requests.append(request)
        return request

    def count_slice(self) -> None:
        self._slices += 1
        if self._slices > MAX_SLICES:
            raise InputError(
                f"the timeline passed its limit of {MAX_SLICES:,} slices after {len(self._requests):,} "
                "requests; use fewer agents, a shorter run or a shorter trace"
            )

    def save(self) -> None:
        document = {"displayTimeUnit": "ms", "traceEvents": list(self._events())}
        try:
            self._path.write_bytes(orjson.dumps(document))
        except OSError as error:
            raise self._cannot_write(error) from None

    def _events(self) -> Iterator[dict[str, Any]]:
        for pid, request in enumerate(self._requests, start=1):
            yield {"ph": "M", "name": "process_name", "pid": pid, "args": {"name": request.title}}
            # Perfetto takes a thread whose id is that of its process for the main one, so ids must differ.
            first_tid = len(self._requests) + pid * len(Track)
            for track in sorted({each.track for each in request.slices}):
                label = {"name": track.name.lower()}
                yield {"ph": "M", "name": "thread_name", "pid": pid, "tid": first_tid + track, "args": label}
            for track, name, start_us, end_us, args in request.slices:
                tid = first_tid + track
                event: dict[str, Any] = {
                    "ph": "X",
                    "name": name,
                    "pid": pid,
                    "tid": tid,
                    "ts": start_us,
                    "dur": end_us - start_us,
                }
                if args:
                    event["args"] = args
                yield event

    def _require_writable(self) -> None:
        """Try the path before the run, and leave it as it was in case the run is refused."""
        try:
            existed = self._path.exists()
            self._path.open("ab").close()
            if not existed:
                self._path.unlink()
        except OSError as error:
            raise self._cannot_write(error) from None

    def _cannot_write(self, error: OSError) -> InputError:
        return InputError(f"cannot write the timeline to {self._path}: {error.strerror}; name another file")
