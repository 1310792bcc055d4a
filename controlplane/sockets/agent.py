"""The agents' socket: samples come up, and topology, plans and commands go down."""

import asyncio
import time
from functools import lru_cache

import orjson
from pydantic import TypeAdapter, ValidationError

from controlplane.clusters import rows
from controlplane.clusters.models import Cluster
from controlplane.faults.services import commands
from controlplane.scheduler.models import StoredPlan
from controlplane.sockets import allowance
from controlplane.sockets.base import Socket
from controlplane.sockets.database import query
from controlplane.sockets.feed import Snapshot
from controlplane.sockets.writer import writer
from controlplane.telemetry.enrolment import enrol
from controlplane.telemetry.ingest import Incoming
from controlplane.telemetry.models import Source
from controlplane.tokens import services as tokens
from twin.errors import InputError, explain
from twin.specs.messages import Following, Hello, Refused, Samples, Stored, Up

POLICY_VIOLATION = 1008
MAX_HELLO_BYTES = 4096

_UP = TypeAdapter[Up](Up)
_STORED = Stored().model_dump_json()


class AgentSocket(Socket):
    _source: Source | None = None
    _sent_topology = _sent_plan = _sent_commands = 0

    async def connect(self) -> None:
        self._secret = self.header(b"authorization").removeprefix("Bearer ")
        actor = await query(tokens.authenticate, self._secret)
        await (self.accept() if actor and actor.role == "agent" else self.close())

    async def receive(self, text_data: str | None = None, bytes_data: bytes | None = None) -> None:
        if self.closed:
            return
        text = text_data or ""
        if not await self._admit(text):
            return
        try:
            message = _UP.validate_json(text)
        except ValidationError as error:
            await self._refuse(explain(error), fatal=self._source is None)
            return
        if isinstance(message, Hello) == (self._source is not None):
            await self._refuse("hello must come first, and only once", fatal=True)
        elif isinstance(message, Hello):
            await self._greet(message)
        elif self._source and isinstance(message, Samples):
            await self._store(self._source, message)
        elif self._source and isinstance(message, Following):
            row = Source.objects.filter(pk=self._source.pk)
            await query(lambda: row.update(plan_number=message.plan))

    async def _admit(self, text: str) -> bool:
        """Judges a message by its size alone, so that a flood costs no parsing."""
        if self._source is None:
            if len(text) > MAX_HELLO_BYTES:
                await self._refuse(f"hello is over {MAX_HELLO_BYTES} bytes", fatal=True)
        elif text.count("{") > allowance.MAX_OBJECTS:
            await self._refuse(f"it holds over {allowance.MAX_OBJECTS:,} JSON objects", fatal=False)
            await asyncio.sleep(allowance.BURST_S)
            return False
        elif wait_s := allowance.spend(self._source.pk, text):
            await self.say(Refused(reason=allowance.LIMITS, retry_after_s=wait_s).model_dump_json())
            await asyncio.sleep(wait_s)  # whatever else it sends stays in its own socket
            return False
        return not self.closed

    async def _greet(self, hello: Hello) -> None:
        self._clock_offset_s = time.time() - hello.clock
        try:
            self._source, self._token_id = await query(enrol, self._secret, hello, self._clock_offset_s)
        except InputError as error:
            await self._refuse(str(error), fatal=True)
        else:
            self.follow_feed()

    async def _store(self, source: Source, message: Samples) -> None:
        await writer.store([Incoming.of(source.pk, each, self._clock_offset_s) for each in message.samples])
        await self.say(_STORED)

    async def changed(self, snapshot: Snapshot) -> None:
        assert self._source
        cluster_id = self._source.cluster_id
        if self._token_id not in snapshot.tokens or cluster_id not in snapshot.clusters:
            await self._refuse("its token has expired or been revoked", fatal=True)
        elif self._source.follows_plans:
            versions = snapshot.clusters[cluster_id]
            if versions.topology > self._sent_topology:
                await self.say(await query(_topology_message, cluster_id, versions.topology))
                self._sent_topology = versions.topology
            if versions.plan and versions.plan > self._sent_plan:
                await self.say(await query(_plan_message, cluster_id, versions.plan))
                self._sent_plan = versions.plan
            if self._source.kind == "twin" and versions.commands > self._sent_commands:
                await self.say((await query(commands, Cluster(pk=cluster_id))).model_dump_json())
                self._sent_commands = versions.commands

    async def _refuse(self, reason: str, fatal: bool) -> None:
        await self.say(Refused(reason=reason, fatal=fatal).model_dump_json())
        if fatal:
            await self.close(POLICY_VIOLATION)


@lru_cache(maxsize=16)
def _topology_message(cluster_id: int, version: int) -> str:
    return orjson.dumps(
        {"type": "topology", "definition": rows.document(Cluster.objects.get(pk=cluster_id))}
    ).decode()


@lru_cache(maxsize=16)
def _plan_message(cluster_id: int, number: int) -> str:
    return orjson.dumps(
        {"type": "plan", "plan": StoredPlan.objects.get(cluster=cluster_id, number=number).plan}
    ).decode()
