"""Traces that users upload. The server reads only its own copy, never a path that a user names.

A trace is kept in the database, in chunks, so that a worker on any host can read it and a backup has it. On
its way in and out it is a temporary file, and no process holds more than a chunk of it.
"""

import gzip
import zlib
from collections.abc import Iterator
from contextlib import contextmanager
from datetime import timedelta
from functools import partial
from io import BytesIO
from pathlib import Path
from typing import Protocol

from django.db import connection, transaction
from django.db.models import QuerySet
from django.utils import timezone

from controlplane import side_process
from controlplane.access import audit
from controlplane.access.actors import Actor
from controlplane.errors import NotFound, Refusal, TooLarge
from controlplane.whatif.models import Trace, TraceChunk
from controlplane.whatif.schemas import MAX_TRACE_BYTES, TRACE_TOO_LARGE, UploadedTrace
from twin.errors import InputError
from twin.io.records import GZIP_MAGIC
from twin.io.scratch import scratch_folder
from twin.units import MIB
from twin.workloads.trace_size import count_requests

CHUNK_BYTES = MIB
MAX_NAME_CHARS = 200
UNUSED_RETENTION = timedelta(days=1)


class Readable(Protocol):
    """A file that is open for reading bytes is readable, and so is a Django request."""

    def read(self, size: int, /) -> bytes: ...


def store(actor: Actor, name: str, content: Readable | bytes) -> UploadedTrace:
    """Read the whole trace, so that a bad one is refused now and not by a worker, and store it."""
    actor.require("operator")
    printable_name = "".join(filter(str.isprintable, name))
    name = printable_name[:MAX_NAME_CHARS] or "the trace"
    if isinstance(content, bytes):
        content = BytesIO(content)
    if not connection.in_atomic_block:
        connection.close()  # Reading may take a minute, in which other requests can use the connection.
    with _temporary_path(name) as path:
        with path.open("wb") as file:
            file.writelines(_within_limit(content, name))
        size_bytes = path.stat().st_size
        if not size_bytes:
            raise Refusal(f"{name} is empty")
        _require_within_limit_unzipped(path, name)
        requests = side_process.call(count_requests, path)
        trace = Trace.objects.create(name=name, requests=requests)
        _store_chunks(trace, path)
    with transaction.atomic():
        trace.size_bytes = size_bytes
        trace.save()
        audit.record(actor, "trace.upload", name, after={"id": trace.pk, "requests": trace.requests})
    return describe(trace)


def every(actor: Actor) -> QuerySet[Trace]:
    """Return the traces that a simulation can play, newest first."""
    actor.require("viewer")
    return Trace.objects.exclude(size_bytes=None).order_by("-pk")


def get(actor: Actor, number: int) -> Trace:
    trace = every(actor).filter(pk=number).first()
    if trace is None:
        raise NotFound(f"no trace has the id {number}; an upload that is not used is deleted after a day")
    return trace


def describe(trace: Trace) -> UploadedTrace:
    return UploadedTrace.model_validate(trace, from_attributes=True)


def chunks_of(trace: Trace) -> Iterator[bytes]:
    """Yield the trace's bytes as they were uploaded, with one query for each chunk."""
    for pk in list(trace.chunks.order_by("number").values_list("pk", flat=True)):
        yield zlib.decompress(TraceChunk.objects.get(pk=pk).compressed)


@contextmanager
def temporary_file(trace: Trace) -> Iterator[Path]:
    """Yield the path of a copy of the trace. An error in the block names the upload, not that copy."""
    with _temporary_path(trace.name) as path:
        with path.open("wb") as file:
            file.writelines(chunks_of(trace))
        yield path


def expire() -> None:
    """Delete the old uploads that no simulation uses, and any that were cut short."""
    Trace.objects.filter(simulations=None, created_at__lt=timezone.now() - UNUSED_RETENTION).delete()


@contextmanager
def _temporary_path(name: str) -> Iterator[Path]:
    with scratch_folder() as folder:
        path = folder / "trace"
        try:
            yield path
        except Refusal:
            raise
        except InputError as error:
            raise Refusal(str(error).replace(str(path), name)) from None


def _within_limit(content: Readable, subject: str) -> Iterator[bytes]:
    """Yield the content in chunks, and refuse it as soon as it passes the limit."""
    size_bytes = 0
    while chunk := content.read(CHUNK_BYTES):
        size_bytes += len(chunk)
        if size_bytes > MAX_TRACE_BYTES:
            raise TooLarge(f"{subject} {TRACE_TOO_LARGE}")
        yield chunk


def _require_within_limit_unzipped(path: Path, name: str) -> None:
    with path.open("rb") as file:
        is_gzipped = file.read(len(GZIP_MAGIC)) == GZIP_MAGIC
    if not is_gzipped:
        return
    try:
        with gzip.open(path) as unzipped:
            for _ in _within_limit(unzipped, f"{name}, unzipped,"):
                pass
    except TooLarge as error:
        raise Refusal(str(error)) from None  # The request's body itself was not too large.
    except (OSError, EOFError, zlib.error) as error:
        raise Refusal(f"cannot unzip {name}: {error}") from None


def _store_chunks(trace: Trace, path: Path) -> None:
    """Commit each chunk by itself, since SQLite has one write lock and the agents' samples need it too."""
    with path.open("rb") as file:
        for number, chunk in enumerate(iter(partial(file.read, CHUNK_BYTES), b"")):
            compressed = zlib.compress(chunk, zlib.Z_BEST_SPEED)
            TraceChunk.objects.create(trace=trace, number=number, compressed=compressed)
