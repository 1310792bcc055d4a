"""On the agents' socket, samples come up, and topology, plans, commands and peers' load go down."""

import asyncio
import re
import time
from functools import lru_cache, partial
from typing import Annotated

import orjson
from pydantic import Field, TypeAdapter, ValidationError

from controlplane.clusters import rows
from controlplane.clusters.models import Cluster
from controlplane.faults.services import commands
from controlplane.scheduler.models import StoredPlan
from controlplane.sockets import rate_limit
from controlplane.sockets.base import Socket
from controlplane.sockets.database import query
from controlplane.sockets.feed import ClusterVersions, FeedSnapshot
from controlplane.sockets.writer import sample_writer
from controlplane.telemetry.enrolment import enrol
from controlplane.telemetry.gateways import peers_of
from controlplane.telemetry.ingest import Incoming
from controlplane.telemetry.models import Source
from controlplane.tokens import services as tokens
from twin.errors import InputError, explain
from twin.specs import quick_samples
from twin.specs.messages import Following, Hello, Peers, Refused, Samples, Stored, Up

POLICY_VIOLATION = 1008
"""This WebSocket close code tells the agent not to try again."""
MAX_HELLO_BYTES = 4096

_FROM_AGENT = TypeAdapter[Up](Up)
_TaggedSamples = Annotated[Samples, Field(discriminator="type")]
_ONLY_SAMPLES = TypeAdapter[_TaggedSamples](_TaggedSamples)
_SAMPLES_START = re.compile(r'{\s*"type":\s*"samples"')
_STORED = Stored().model_dump_json()


class AgentSocket(Socket):
    _source: Source | None = None
    """The source is None until the agent's hello has been accepted."""
    _sent_topology = 0
    _sent_plan = 0
    _sent_commands = 0
    _sent_peers: Peers | None = None
    _peers_tick: int | None = None
    """The gateway's peers were last looked up at this tick."""

    @property
    def _wants_peers(self) -> bool:
        return self._hello.wants_peers and self._hello.kind == "gateway"

    async def connect(self) -> None:
        self._secret = self.header(b"authorization").removeprefix("Bearer ")
        actor = await query(tokens.authenticate, self._secret)
        if actor and actor.role == "agent":
            await self.accept()
        else:
            await self.close()

    async def receive(self, text_data: str | None = None, bytes_data: bytes | None = None) -> None:
        if self.closed:
            return
        text = text_data or ""
        if self._source is None:
            await self._receive_hello(text)
        elif await self._is_within_limits(self._source, text):
            await self._receive_report(self._source, text)

    async def _receive_hello(self, text: str) -> None:
        if len(text) > MAX_HELLO_BYTES:
            await self._refuse_and_close(f"hello is over {MAX_HELLO_BYTES} bytes")
            return
        try:
            hello = _FROM_AGENT.validate_json(text)
        except ValidationError as error:
            await self._refuse_and_close(explain(error))
            return
        if not isinstance(hello, Hello):
            await self._refuse_and_close("hello must come first, and only once")
            return
        self._hello = hello
        self._hello_at = time.time()
        self._clock_offset_s = self._hello_at - hello.clock
        try:
            enrolment = await query(enrol, self._secret, hello, self._clock_offset_s)
        except InputError as error:
            await self._refuse_and_close(str(error))
            return
        self._source = enrolment.source
        self._token_id = enrolment.token_id
        self.follow_feed(with_ticks=self._wants_peers)

    async def _is_within_limits(self, source: Source, text: str) -> bool:
        """Judge a message without parsing it. A refusal sleeps, so that a flood backs up unread."""
        objects = text.count("{")
        if objects > rate_limit.MAX_OBJECTS:
            await self._refuse(
                Refused(reason=f"the message holds over {rate_limit.MAX_OBJECTS:,} JSON objects")
            )
            await asyncio.sleep(rate_limit.BURST_S)
            return False
        if wait_s := rate_limit.charge(source.pk, text, objects):
            await self._refuse(Refused(reason=rate_limit.TOO_FAST, retry_after_s=wait_s))
            await asyncio.sleep(wait_s)
            return False
        return True

    async def _receive_report(self, source: Source, text: str) -> None:
        try:
            # Only a message that may be of another type is parsed here, to find out.
            message = None if _SAMPLES_START.match(text) else _FROM_AGENT.validate_json(text)
            if isinstance(message, Following):
                await query(_record_acknowledged_plan, source.pk, message.plan)
            elif isinstance(message, Hello):
                await self._refuse_and_close("hello must come first, and only once")
            else:
                await sample_writer.store(partial(_read_samples, source.pk, text, self._clock_offset_s))
                await self.send_if_open(_STORED)
        except ValidationError as error:
            await self._refuse(Refused(reason=explain(error)))

    async def on_change(self, snapshot: FeedSnapshot) -> None:
        assert self._source
        versions = snapshot.clusters.get(self._source.cluster_id)
        if versions is None or self._token_id not in snapshot.valid_token_ids:
            await self._refuse_and_close("the token has expired or been revoked")
            return
        if self._source.follows_plans:
            await self._send_what_is_new(self._source, versions)
        if self._wants_peers:
            await self._send_peers(self._source, versions.tick)

    async def _send_what_is_new(self, source: Source, versions: ClusterVersions) -> None:
        if versions.topology > self._sent_topology:
            # Gateways began to want peers in the release in which they began to read classes.
            reads_classes = source.kind == "twin" or self._hello.wants_peers
            message = await query(_topology_message, source.cluster_id, versions.topology, reads_classes)
            await self.send_if_open(message)
            self._sent_topology = versions.topology
        if versions.plan and versions.plan > self._sent_plan:
            await self.send_if_open(await query(_plan_message, source.cluster_id, versions.plan))
            self._sent_plan = versions.plan
        if source.kind == "twin" and versions.commands > self._sent_commands:
            await self.send_if_open(await query(_commands_message, source.cluster_id))
            self._sent_commands = versions.commands

    async def _send_peers(self, source: Source, tick: int | None) -> None:
        """Send a gateway its peers at each tick. That it has none is said only once."""
        if self._sent_peers is not None and tick == self._peers_tick:
            return
        self._peers_tick = tick
        gateways = await query(peers_of, source, self._hello.boot_id, self._hello_at, time.time())
        peers = Peers(gateways=gateways)
        if gateways or peers != self._sent_peers:
            await self.send_if_open(peers.model_dump_json())
            self._sent_peers = peers

    async def _refuse(self, refusal: Refused) -> None:
        await self.send_if_open(refusal.model_dump_json())

    async def _refuse_and_close(self, reason: str) -> None:
        await self._refuse(Refused(reason=reason, fatal=True))
        await self.close(POLICY_VIOLATION)


def _read_samples(source_id: int, text: str, clock_offset_s: float) -> list[Incoming]:
    if quick := quick_samples.read_message(text):
        return [Incoming.of(source_id, sample, clock_offset_s, packed) for sample, packed in quick]
    message = _ONLY_SAMPLES.validate_json(text)
    return [Incoming.of(source_id, sample, clock_offset_s) for sample in message.samples]


def _record_acknowledged_plan(source_id: int, plan_number: int) -> None:
    Source.objects.filter(pk=source_id).update(plan_number=plan_number)


@lru_cache(maxsize=16)
def _topology_message(cluster_id: int, version: int, reads_classes: bool) -> str:
    """Return the message with a cluster's definition. `version` only keys the cache."""
    definition = rows.document(Cluster.objects.get(pk=cluster_id))
    if not reads_classes and "classes" in (definition["workload"] or {}):
        definition["workload"] = None  # An older agent would refuse the whole definition over its classes.
    return orjson.dumps({"type": "topology", "definition": definition}).decode()


@lru_cache(maxsize=16)
def _plan_message(cluster_id: int, number: int) -> str:
    stored = StoredPlan.objects.get(cluster=cluster_id, number=number)
    return orjson.dumps({"type": "plan", "plan": stored.plan}).decode()


def _commands_message(cluster_id: int) -> str:
    return commands(Cluster(pk=cluster_id)).model_dump_json()
