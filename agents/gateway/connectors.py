"""Discovers each engine's DualPath connector, and makes the gateway's calls to it."""

import asyncio
import logging
import time
from contextlib import suppress
from dataclasses import dataclass, field
from http import HTTPStatus
from typing import NamedTuple, Self

import msgspec
from pydantic import BaseModel, ValidationError

from agents.gateway.apis.completions import COMPLETIONS
from agents.gateway.bodies import Json
from agents.gateway.canary import CANARY_BODY, canary_refused
from agents.gateway.engine_client import EngineClient
from agents.gateway.errors import EngineFailure, Rejection
from agents.gateway.http_client import HttpClient
from agents.gateway.plan_store import PlanStore
from agents.gateway.serving_cluster import REPORT_FAILURE_FOR_S, ServingCluster
from agents.tasks import start_job
from twin.scheduling.engine_map import EngineId, MappedEngine
from twin.specs.roles import DISAGGREGATED_ROLES
from twin.specs.topology import InstanceSpec

log = logging.getLogger(__name__)
PARAMS_KEY = "dualpath"
"""The connector's part of `kv_transfer_params` is under this key."""
REVIEW_INTERVAL_S = 1
REDISCOVER_AFTER_S = 10
"""A connector whose answer showed a problem is asked again after this long."""
CALL_TIMEOUT_S = 2
_WRONG_KV_ROLE = {"prefill": "kv_consumer", "decode": "kv_producer"}
_DISCOVERY_BODY = CANARY_BODY | {"kv_transfer_params": {PARAMS_KEY: {}}}


class ConnectorInfo(BaseModel):
    """A connector says this of itself and of a request, in a reply's `kv_transfer_params`."""

    address: str
    identity: dict[str, str]
    """Two engines can share KV only if they have these weights and settings in common."""
    kv_role: str = "kv_both"
    handoff: Json | None = None
    path_failure: str | None = None
    mismatch: str | None = None
    must_repeat: bool = False

    @classmethod
    def in_reply(cls, reply: Json) -> Self | None:
        try:
            return cls.model_validate(reply["kv_transfer_params"][PARAMS_KEY])
        except (KeyError, TypeError, ValidationError):
            return None


class _EngineKey(NamedTuple):
    """An engine at a new URL has a new key, so its connector is discovered afresh."""

    engine: EngineId
    url: str | None

    @classmethod
    def of(cls, engine: MappedEngine) -> Self:
        return cls(engine.id, engine.instance.url)


@dataclass
class _ConnectorRecord:
    instance: InstanceSpec
    info: ConnectorInfo | None = None
    """The info is None if the engine runs no connector, or refused the discovery request."""
    refusal: str | None = None
    updated_at: float = field(default_factory=time.monotonic)
    is_reachable: bool = False

    @property
    def is_old(self) -> bool:
        return time.monotonic() > self.updated_at + REDISCOVER_AFTER_S


class ConnectorRegistry:
    """A connector is discovered through its engine, whose reply to a canary gives the connector's address.

    An engine that has been out of service is asked again, since it may have come back with other settings.
    """

    def __init__(self, engines: EngineClient, side_client: HttpClient, plans: PlanStore) -> None:
        """The side client calls the connectors, so it must not carry the engines' API key."""
        self.problem: str | None = None
        """The problem says what keeps the connectors from working, if anything does."""
        self._engines = engines
        self._side_client = side_client
        self._plans = plans
        self._records: dict[_EngineKey, _ConnectorRecord] = {}
        self._discoveries: dict[_EngineKey, asyncio.Task[EngineFailure | None]] = {}
        self._last_failure: str | None = None
        self._failed_at = 0.0

    async def run(self) -> None:
        while True:
            if cluster := self._plans.cluster:
                await self.review(cluster)
            await asyncio.sleep(REVIEW_INTERVAL_S)

    async def review(self, cluster: ServingCluster) -> None:
        """Discover the connectors of engines that are new or back, and update `problem`."""
        engines = _healthy_engines(cluster) if cluster.capabilities.connector else []
        keys = [_EngineKey.of(engine) for engine in engines]
        self._records = {key: self._records[key] for key in keys if key in self._records}
        records = list(self._records.values())
        await asyncio.gather(*(self._check_reach(record) for record in records if not record.is_reachable))

        misconfiguration = _find_misconfiguration(records)
        for engine in engines:
            record = self._record_of(engine)
            if record is None or (misconfiguration and record.is_old):
                self._start_discovery(engine)

        # The gateway asks only prefill's connectors when a read has ended.
        prefill_records = [record for record in records if record.instance.role == "prefill"]
        cluster.set_read_ends_failure(_find_unreachable(prefill_records))
        problem = misconfiguration or _find_unreachable(records) or self._recent_failure()
        if problem and problem != self.problem:
            log.warning("%s", problem)
        self.problem = problem

    async def discover(self, engine: MappedEngine) -> ConnectorInfo | None:
        """Return what the engine's connector last said of itself, asking it first if need be."""
        if self._record_of(engine) is None:
            # Other requests may wait for the same discovery, so this one's cancellation must not end it.
            failure = await asyncio.shield(self._start_discovery(engine))
            if failure:
                raise failure
        record = self._record_of(engine)
        return record.info if record else None

    def rediscover(self, engine: MappedEngine) -> None:
        """Ask the engine again, unless it was asked lately. Call this when a peer could not use it."""
        record = self._record_of(engine)
        if record and record.is_old:
            self._start_discovery(engine)

    def update(self, engine: MappedEngine, info: ConnectorInfo | None) -> None:
        """Record an engine's latest reply, in which its address or its weights may have changed."""
        if record := self._record_of(engine):
            record.info = info
            record.updated_at = time.monotonic()
        failure = _failure_in(info, engine.instance.name) if info else None
        if failure:
            self._last_failure = failure.removesuffix(".")
            self._failed_at = time.monotonic()

    async def wait_for_read(self, engine: MappedEngine, turn_id: str) -> bool:
        """Return True when the turn's read has ended, or False if the connector cannot say."""
        if not self._is_reachable(engine):
            return False
        answer = await self._call(engine, "GET", f"/turns/{turn_id}/read", timeout_s=None)
        return answer is not None

    async def reserve_turn(self, engine: MappedEngine, turn_id: str) -> bool:
        """Ask decode to hold a retained turn, and return whether it has it. If it cannot say, assume so."""
        if not self._is_reachable(engine):
            return True
        answer = await self._call(engine, "POST", f"/turns/{turn_id}/reserve", CALL_TIMEOUT_S)
        return answer is None or bool(answer.get("blocks"))

    def release_turn(self, engine: MappedEngine, turn_id: str) -> None:
        """Release a handoff or a retained turn now. If the call is lost, the turn expires later.

        No request waits for this call, so it is made even to a connector that did not answer the last one.
        """
        start_job(self._call(engine, "DELETE", f"/turns/{turn_id}", CALL_TIMEOUT_S))

    def _record_of(self, engine: MappedEngine) -> _ConnectorRecord | None:
        return self._records.get(_EngineKey.of(engine))

    def _is_reachable(self, engine: MappedEngine) -> bool:
        record = self._record_of(engine)
        return record is not None and record.is_reachable

    def _recent_failure(self) -> str | None:
        is_recent = time.monotonic() <= self._failed_at + REPORT_FAILURE_FOR_S
        return self._last_failure if is_recent else None

    def _start_discovery(self, engine: MappedEngine) -> asyncio.Task[EngineFailure | None]:
        key = _EngineKey.of(engine)
        if key not in self._discoveries:
            self._discoveries[key] = start_job(self._run_discovery(engine))
            self._discoveries[key].add_done_callback(lambda _: self._discoveries.pop(key))
        return self._discoveries[key]

    async def _run_discovery(self, engine: MappedEngine) -> EngineFailure | None:
        try:
            reply = await self._engines.ask(engine, COMPLETIONS.path, _DISCOVERY_BODY)
            record = _ConnectorRecord(engine.instance, ConnectorInfo.in_reply(reply))
        except EngineFailure as failure:
            return failure
        except Rejection as rejection:
            record = _ConnectorRecord(engine.instance, refusal=str(canary_refused(engine, rejection)))
        await self._check_reach(record)
        self._records[_EngineKey.of(engine)] = record
        return None

    async def _check_reach(self, record: _ConnectorRecord) -> None:
        if record.info:
            url = f"http://{record.info.address}"
            page = await self._side_client.fetch("GET", url, "/health", CALL_TIMEOUT_S)
            record.is_reachable = page is not None and page.status == HTTPStatus.OK

    async def _call(
        self, engine: MappedEngine, method: str, path: str, timeout_s: float | None
    ) -> Json | None:
        """Return the connector's answer, or None if it is unknown or does not answer."""
        record = self._record_of(engine)
        if record is None or record.info is None:
            return None
        page = await self._side_client.fetch(method, f"http://{record.info.address}", path, timeout_s)
        if page and page.status < HTTPStatus.MULTIPLE_CHOICES:
            with suppress(msgspec.DecodeError):
                return msgspec.json.decode(page.body or b"{}", type=Json)
        record.is_reachable = False
        return None


def _healthy_engines(cluster: ServingCluster) -> list[MappedEngine]:
    """Return those of prefill and decode. A colocated engine's connector needs nothing of the gateway."""
    pools = [cluster.dispatcher.engine_map.engines.get(role, []) for role in DISAGGREGATED_ROLES]
    unhealthy = cluster.dispatcher.unhealthy
    return [engine for pool in pools for engine in pool if engine.instance.name not in unhealthy]


def _failure_in(info: ConnectorInfo, instance_name: str) -> str | None:
    if info.mismatch:
        return f"{instance_name} and a peer are set up differently: {info.mismatch}"
    if info.path_failure:
        return f"a read path of {instance_name} has failed: {info.path_failure}"
    return None


def _find_unreachable(records: list[_ConnectorRecord]) -> str | None:
    for record in records:
        if record.info and not record.is_reachable:
            return f"the gateway cannot reach {record.instance.name}'s connector at {record.info.address}"
    return None


def _find_misconfiguration(records: list[_ConnectorRecord]) -> str | None:
    """Name an engine that runs no connector or has the wrong `kv_role`, or two that cannot share KV."""
    for record in records:
        name = record.instance.name
        if record.info is None:
            return record.refusal or f"{name} is declared with the DualPath connector, but does not run it"
        if record.info.kv_role == _WRONG_KV_ROLE[record.instance.role]:
            return f"{name} is declared as {record.instance.role}, but its kv_role is {record.info.kv_role}"
        first = records[0]
        assert first.info
        differing = [
            key for key, value in first.info.identity.items() if record.info.identity.get(key) != value
        ]
        if differing:
            names = f"{first.instance.name} and {name}"
            return f"{names} differ in {', '.join(differing)}, so decode recomputes each prompt"
    return None
