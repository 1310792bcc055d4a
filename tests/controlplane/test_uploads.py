import asyncio
import gzip
import random
from contextlib import nullcontext
from datetime import timedelta
from pathlib import Path

import pytest
from django.db import connection
from django.db.migrations.executor import MigrationExecutor
from django.test import Client
from django.utils import timezone

from controlplane.access import users
from controlplane.access.actors import COMMAND_LINE
from controlplane.body_limit import limited
from controlplane.whatif import uploads, worker
from controlplane.whatif.models import Trace, TraceChunk
from controlplane.whatif.schemas import MAX_TRACE_BYTES
from tests.support import TURNS
from twin.units import MIB

TRACE = f"{TURNS}a,900,5,0,\nb,800,5,64,\n".encode()
pytestmark = pytest.mark.django_db(transaction=True)


def browser(role):
    client = Client(enforce_csrf_checks=True)
    client.get("/login")
    if role:
        client.force_login(users.save(COMMAND_LINE, role, role), users.BACKEND)
    return client


def upload_from(client, body=TRACE, with_csrf_token=True):
    headers = {"X-CSRFToken": client.cookies["csrftoken"].value} if with_csrf_token else {}
    return client.post("/traces?name=mine.csv", body, "application/octet-stream", headers=headers)


def test_a_browser_uploads_with_its_session_and_the_trace_is_listed(operator):
    client = browser("operator")
    assert upload_from(client, with_csrf_token=False).status_code == 403
    assert [upload_from(browser(role)).status_code for role in (None, "viewer")] == [401, 403]
    refused = upload_from(client, f"{TURNS}a,x,5,0,\n".encode())
    assert (refused.status_code, "mine.csv, line 2: input_tokens" in refused.json()["detail"]) == (200, True)

    reply = upload_from(client).json()
    assert (reply["name"], reply["requests"], reply["size_bytes"]) == ("mine.csv", 2, len(TRACE))
    assert operator.get("traces")["items"] == [reply]


def test_a_run_whose_trace_cannot_be_copied_says_that_the_disk_is_full(operator, monkeypatch):
    trace = uploads.store(COMMAND_LINE, "mine", TRACE)
    number = operator("POST", "simulations", {"scenario": "paper-27b", "trace": trace.id}).json()["id"]
    monkeypatch.setattr(uploads, "_temporary_path", lambda name: nullcontext(Path("/dev/full")))
    worker.work()
    [error] = operator.get(f"simulations/{number}")["errors"]
    assert "disk is full" in error


def test_a_trace_is_read_and_stored_a_chunk_at_a_time(monkeypatch):
    monkeypatch.setattr(uploads, "CHUNK_BYTES", 100)
    lengths = random.Random(0).choices(range(1, 9999), k=100)
    content = (TURNS + "".join(f"a,{length},5,0,\n" for length in lengths)).encode()

    class Body:
        rest = content

        def read(self, size):
            assert 0 < size <= 100
            chunk, self.rest = self.rest[:size], self.rest[size:]
            return chunk

    stored = uploads.store(COMMAND_LINE, "mine", Body())
    trace = uploads.get(COMMAND_LINE, stored.id)
    assert (stored.requests, trace.chunks.count()) == (100, -(-len(content) // 100))
    with uploads.temporary_file(trace) as path:
        assert path.read_bytes() == content

    Trace.objects.update(created_at=timezone.now() - timedelta(days=2))
    uploads.expire()
    assert not TraceChunk.objects.exists()


@pytest.mark.parametrize(
    ("body", "cause"),
    [
        (b"", "mine is empty"),
        (gzip.compress(TRACE)[:-12], "cannot unzip mine"),
        (gzip.compress(b"\n" * 70_000_000, 1), "mine has over 1,048,576 blank lines"),
        ("a,é".encode("latin-1"), "mine is not UTF-8"),
    ],
    ids=["empty", "cut short", "blank", "latin-1"],
)
def test_a_bad_trace_is_refused_with_its_cause_and_leaves_nothing(operator, body, cause):
    response = operator("POST", "traces?name=mine", body)
    assert (response.status_code, cause in response.json()["detail"]) == (422, True), response.content
    assert not Trace.objects.exists()


def test_a_trace_whose_storing_was_cut_short_cannot_be_played(operator):
    partial = Trace.objects.create(name="partial", requests=2)
    assert operator.get("traces")["items"] == []
    assert operator("POST", "simulations", {"scenario": "paper-27b", "trace": partial.pk}).status_code == 404


def status_of_upload(path, size_bytes, headers):
    """Send a body through the middleware, and return the status and how many MiB were taken in."""
    sent = []
    received = []

    async def application(scope, receive, send):
        while (message := await receive()).get("more_body"):
            pass
        if message["type"] == "http.request":
            await send({"status": 201})

    async def receive():
        received.append(MIB)
        return {"type": "http.request", "body": bytes(MIB), "more_body": sum(received) < size_bytes}

    async def send(message):
        sent.append(message)

    raw_headers = [(name.encode(), str(value).encode()) for name, value in headers.items()]
    asyncio.run(limited(application)({"method": "POST", "path": path, "headers": raw_headers}, receive, send))
    return sent[0]["status"], len(received)


def test_only_an_operators_trace_may_be_large(api):
    operator, viewer = ({"authorization": f"Bearer {api(role).token}"} for role in ("operator", "viewer"))
    signed_in = {"cookie": f"twinpath_session={browser('operator').cookies['twinpath_session'].value}"}
    assert status_of_upload("/api/v1/traces", 200 * MIB, operator) == (201, 200)
    assert status_of_upload("/traces", 200 * MIB, signed_in) == (201, 200)
    assert status_of_upload("/api/v1/simulations", 200 * MIB, operator) == (413, 9)
    assert status_of_upload("/api/v1/traces", 200 * MIB, viewer) == (403, 9)
    assert status_of_upload("/api/v1/traces", 200 * MIB, signed_in) == (401, 9)
    assert status_of_upload("/traces", 200 * MIB, {"content-length": 200 * MIB}) == (401, 0)
    assert status_of_upload("/traces", 999 * MIB, signed_in) == (413, 257)
    assert status_of_upload("/traces", MIB, signed_in | {"content-length": MAX_TRACE_BYTES + 1}) == (413, 0)


def test_a_trace_that_the_release_stored_still_plays(operator):
    released = [("whatif", "0001_initial")]
    old_models = MigrationExecutor(connection).migrate(released).apps
    old = old_models.get_model("whatif", "Trace").objects.create(
        name="old.csv.gz", content=gzip.compress(TRACE), requests=2
    )
    executor = MigrationExecutor(connection)
    executor.migrate(executor.loader.graph.leaf_nodes())

    started = operator("POST", "simulations", {"scenario": "paper-27b", "trace": old.pk}).json()
    worker.work()
    [run] = operator.get(f"simulations/{started['id']}")["runs"]
    assert run["outcome"]["result"]["tokens"]["input"] == 1700
