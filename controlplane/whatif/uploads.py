"""Traces that users upload. The server reads only its own copy."""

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
from twin.errors import InputError
from twin.io.records import GZIP
from twin.specs.messages import MAX_MESSAGE_BYTES
from twin.workloads.traces import read_trace

MAX_UNZIPPED_BYTES = 64 * 2**20
UNUSED_KEPT = timedelta(days=1)


def store(actor: Actor, name: str, content: bytes) -> Trace:
    actor.require("operator")
    name = "".join(filter(str.isprintable, name))[:200] or "the trace"
    if len(content) > MAX_MESSAGE_BYTES or _unzipped_bytes(name, content) > MAX_UNZIPPED_BYTES:
        raise Refusal(
            f"{name} is over {MAX_MESSAGE_BYTES // 2**20} MiB, "
            f"or {MAX_UNZIPPED_BYTES // 2**20} MiB unzipped; "
            "gzip it, shorten it, or play it with `twinpath simulate`"
        )
    trace = Trace(name=name, content=content)
    with on_disk(trace) as path:
        trace.requests = sum(1 for trajectory in read_trace(path, []) for _ in trajectory.turns)
    with transaction.atomic():
        trace.save()
        audit.record(actor, "trace.upload", name, after={"id": trace.pk, "requests": trace.requests})
    return trace


def get(number: int) -> Trace:
    if trace := Trace.objects.defer("content").filter(pk=number).first():
        return trace
    raise NotFound(f"no trace has the id {number}; one that is not used is kept for a day")


@contextmanager
def on_disk(trace: Trace) -> Iterator[Path]:
    """An error names the upload, not this copy."""
    with TemporaryDirectory(prefix="twinpath-") as folder:
        path = Path(folder, "trace")
        path.write_bytes(trace.content)
        try:
            yield path
        except InputError as error:
            raise Refusal(str(error).replace(str(path), trace.name)) from None


def expire() -> None:
    Trace.objects.filter(simulations=None, created_at__lt=timezone.now() - UNUSED_KEPT).delete()


def _unzipped_bytes(name: str, content: bytes) -> int:
    try:
        return len(
            GzipFile(fileobj=BytesIO(content)).read(MAX_UNZIPPED_BYTES + 1)
            if content.startswith(GZIP)
            else content
        )
    except (OSError, EOFError, zlib.error) as error:
        raise Refusal(f"cannot unzip {name}: {error}") from None
