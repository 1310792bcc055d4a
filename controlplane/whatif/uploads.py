"""Traces that users upload. The server reads only its own copy, never a path that a user names."""

import zlib
from collections.abc import Iterator
from contextlib import contextmanager
from datetime import timedelta
from gzip import GzipFile
from io import BytesIO
from pathlib import Path
from tempfile import TemporaryDirectory

from django.db import transaction
from django.utils import timezone

from controlplane.access import audit
from controlplane.access.actors import Actor
from controlplane.errors import NotFound, Refusal
from controlplane.whatif.models import Trace
from controlplane.whatif.schemas import UploadedTrace
from twin.errors import InputError
from twin.io.records import GZIP_MAGIC
from twin.specs.messages import MAX_MESSAGE_BYTES
from twin.workloads.traces import read_trace

MIB = 2**20
MAX_UNZIPPED_BYTES = 64 * MIB
MAX_NAME_CHARS = 200
UNUSED_RETENTION = timedelta(days=1)


def store(actor: Actor, name: str, content: bytes) -> UploadedTrace:
    """Read the whole trace, so that a bad one is refused now and not by a worker, and store it."""
    actor.require("operator")
    printable_name = "".join(filter(str.isprintable, name))
    name = printable_name[:MAX_NAME_CHARS] or "the trace"
    if len(content) > MAX_MESSAGE_BYTES or _unzipped_size(name, content) > MAX_UNZIPPED_BYTES:
        raise Refusal(
            f"{name} is over {MAX_MESSAGE_BYTES // MIB} MiB, or over {MAX_UNZIPPED_BYTES // MIB} MiB "
            "unzipped; gzip it, shorten it, or run it with `twinpath simulate`"
        )
    trace = Trace(name=name, content=content)
    with temporary_file(trace) as path:
        trajectories = read_trace(path, [])
        trace.requests = sum(1 for trajectory in trajectories for _ in trajectory.turns)
    with transaction.atomic():
        trace.save()
        audit.record(actor, "trace.upload", name, after={"id": trace.pk, "requests": trace.requests})
    return UploadedTrace(id=trace.pk, name=trace.name, requests=trace.requests)


def get(number: int) -> Trace:
    trace = Trace.objects.defer("content").filter(pk=number).first()
    if trace is None:
        raise NotFound(f"no trace has the id {number}; an upload that is not used is deleted after a day")
    return trace


@contextmanager
def temporary_file(trace: Trace) -> Iterator[Path]:
    """Yield the path of a copy of the trace. An error in the block names the upload, not that copy."""
    with TemporaryDirectory(prefix="twinpath-") as folder:
        path = Path(folder, "trace")
        path.write_bytes(trace.content)
        try:
            yield path
        except InputError as error:
            raise Refusal(str(error).replace(str(path), trace.name)) from None


def expire() -> None:
    """Delete the old uploads that no simulation uses."""
    Trace.objects.filter(simulations=None, created_at__lt=timezone.now() - UNUSED_RETENTION).delete()


def _unzipped_size(name: str, content: bytes) -> int:
    """Return the content's size in bytes. Unzipping stops just past the limit."""
    if not content.startswith(GZIP_MAGIC):
        return len(content)
    try:
        return len(GzipFile(fileobj=BytesIO(content)).read(MAX_UNZIPPED_BYTES + 1))
    except (OSError, EOFError, zlib.error) as error:
        raise Refusal(f"cannot unzip {name}: {error}") from None
