import zlib
from typing import Any

from django.db import migrations


def move_into_chunks(apps: Any, schema_editor: Any) -> None:
    """A stored trace has at most 8 MiB, so each becomes one chunk."""
    traces = apps.get_model("whatif", "Trace").objects
    chunks = apps.get_model("whatif", "TraceChunk").objects
    for pk in list(traces.values_list("pk", flat=True)):
        content = bytes(traces.get(pk=pk).content)
        chunks.create(trace_id=pk, number=0, compressed=zlib.compress(content))
        traces.filter(pk=pk).update(size_bytes=len(content))


def join_chunks(apps: Any, schema_editor: Any) -> None:
    for trace in apps.get_model("whatif", "Trace").objects.iterator(chunk_size=1):
        trace.content = b"".join(zlib.decompress(each.compressed) for each in trace.chunks.order_by("number"))
        trace.save()
    apps.get_model("whatif", "TraceChunk").objects.all().delete()


class Migration(migrations.Migration):
    """PostgreSQL cannot alter a table in the transaction that changed its rows, so this step stands alone."""

    dependencies = [("whatif", "0003_trace_chunks_and_requests")]

    operations = [migrations.RunPython(move_into_chunks, join_chunks)]
