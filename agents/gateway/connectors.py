"""What the gateway knows of each engine's DualPath connector, and the calls that it makes to one."""

import asyncio
import logging
import time
from collections.abc import Coroutine
from contextlib import suppress
from typing import Any, NamedTuple

from aiohttp import ClientError, ClientSession, ClientTimeout
from pydantic import BaseModel, ValidationError

from agents.gateway.bodies import COMPLETIONS, Json
from agents.gateway.canary import ONE_TOKEN, refusal_of
from agents.gateway.errors import EngineFailure, Rejection
from agents.gateway.legs import post, rank_header
from agents.gateway.orders import Orders
from agents.gateway.serving_cluster import REPORT_FAILURE_FOR_S, ServingCluster
from twin.scheduling.engine_map import EngineId, MappedEngine
from twin.specs.topology import InstanceSpec

log = logging.getLogger(__name__)
FIELD = "dualpath"
REVIEW_EVERY_S = 1
ASK_AGAIN_AFTER_S = 10
"""How soon a connector is asked again, if its answer showed a problem."""
QUICK = ClientTimeout(total=2)
_WRONG_KV_ROLE = {"prefill": "kv_consumer", "decode": "kv_producer"}
_INTRODUCTION = ONE_TOKEN | {"kv_transfer_params": {FIELD: {}}}


class ConnectorReply(BaseModel):
    """The connector's part of a reply's `kv_transfer_params`."""

    address: str
    identity: dict[str, str]
    kv_role: str = "kv_both"
    handoff: Json | None = None
    path_failure: str | None = None
    mismatch: str | None = None
    must_repeat: bool = False

    @classmethod
    def in_reply(cls, reply: Json) -> "ConnectorReply | None":
        try:
            return cls.model_validate(reply["kv_transfer_params"][FIELD])
        except (KeyError, TypeError, ValidationError):
            return None


class _Key(NamedTuple):
    engine: EngineId
    url: str | None


class _Known:
    def __init__(self, instance: InstanceSpec, reply: ConnectorReply | None, refusal: str | None) -> None:
        self.instance = instance
        self.reply = reply
        """None if the engine runs no connector, or has refused to introduce it."""
        self.refusal = refusal
        self.learned_at = time.monotonic()
        self.is_reachable = False

    @property
    def is_old(self) -> bool:
        return time.monotonic() > self.learned_at + ASK_AGAIN_AFTER_S


class Connectors:
    """A connector's address comes from its engine, in the reply to a request for one token.

    An engine that has been out of service is asked again, since it may have come back with other settings.
    """

    def __init__(self, engines: ClientSession, connectors: ClientSession, orders: Orders) -> None:
        """`connectors` is a session that does not carry the engines' API key."""
        self._engines = engines
        self._connectors = connectors
        self._orders = orders
        self._known: dict[_Key, _Known] = {}
        self._asking: dict[_Key, asyncio.Task[EngineFailure | None]] = {}
        self._chores = set[asyncio.Task[object]]()
        self._last_failure: str | None = None
        self._failed_at = 0.0
        self.problem: str | None = None

    async def run(self) -> None:
        while True:
            if pool := self._orders.pool:
                await self.review(pool)
            await asyncio.sleep(REVIEW_EVERY_S)

    async def review(self, pool: ServingCluster) -> None:
        """Meet the engines that are new or back, and say what keeps their connectors from working."""
        sides = pool.dispatcher.engine_map.engines.values() if pool.abilities.connector else []
        unhealthy = pool.dispatcher.unhealthy
        engines = [
            engine for side in sides for engine in side.values() if engine.instance.name not in unhealthy
        ]
        self._known = {key: self._known[key] for key in map(_key, engines) if key in self._known}
        known = list(self._known.values())
        await asyncio.gather(*(self._check_reach(each) for each in known if not each.is_reachable))

        misconfigured = _misconfigured(known)
        for engine in engines:
            each = self._known.get(_key(engine))
            if each is None or (misconfigured and each.is_old):
                self._ask(engine)
        unreachable = [
            (each, f"the gateway cannot reach {each.instance.name}'s connector at {each.reply.address}")
            for each in known
            if each.reply and not each.is_reachable
        ]
        on_prefill = (why for each, why in unreachable if each.instance.role == "prefill")
        pool.set_read_ends_failure(next(on_prefill, None))
        if time.monotonic() > self._failed_at + REPORT_FAILURE_FOR_S:
            self._last_failure = None
        problem = misconfigured or next((why for _, why in unreachable), self._last_failure)
        if problem and problem != self.problem:
            log.warning("%s", problem)
        self.problem = problem

    async def meet(self, engine: MappedEngine) -> ConnectorReply | None:
        """Return what the engine's connector last said of itself, asking it first if need be."""
        if _key(engine) not in self._known and (failure := await asyncio.shield(self._ask(engine))):
            raise failure
        known = self._known.get(_key(engine))
        return known.reply if known else None

    def heard(self, engine: MappedEngine, reply: ConnectorReply | None) -> None:
        """Take note of an engine's latest reply, in which its address or its weights may have changed."""
        if known := self._known.get(_key(engine)):
            known.reply = reply
            known.learned_at = time.monotonic()
        if reply and (failure := _failure_in(reply, engine.instance.name)):
            self._last_failure = failure.removesuffix(".")
            self._failed_at = time.monotonic()

    def doubt(self, engine: MappedEngine) -> None:
        """Ask the engine again, because a peer could not use its connector."""
        known = self._known.get(_key(engine))
        if known and known.is_old:
            self._ask(engine)

    async def wait_for_read(self, engine: MappedEngine, turn_id: str) -> bool:
        """Return True when the turn's read has ended, or False if the connector cannot say."""
        if not self._is_reachable(engine):
            return False
        answer = await self._call(engine, "GET", f"/turns/{turn_id}/read", ClientTimeout(sock_connect=2))
        return answer is not None

    async def still_retains(self, engine: MappedEngine, turn_id: str) -> bool:
        """Ask decode to hold on to a retained turn. One that cannot be asked is taken to have it."""
        if not self._is_reachable(engine):
            return True
        answer = await self._call(engine, "POST", f"/turns/{turn_id}/reserve", QUICK)
        return answer is None or bool(answer.get("blocks"))

    def forget_turn(self, engine: MappedEngine, turn_id: str) -> None:
        """Release a handoff or a retained turn now. If the call is lost, it expires later.

        No request waits for this call, so it is made even to a connector that did not answer the last one.
        """
        self._start_chore(self._call(engine, "DELETE", f"/turns/{turn_id}", QUICK))

    def _ask(self, engine: MappedEngine) -> asyncio.Task[EngineFailure | None]:
        key = _key(engine)
        if key not in self._asking:
            self._asking[key] = asyncio.create_task(self._introduce(engine))
            self._asking[key].add_done_callback(lambda _: self._asking.pop(key))
        return self._asking[key]

    async def _introduce(self, engine: MappedEngine) -> EngineFailure | None:
        reply = None
        refusal = None
        try:
            async with (
                self._orders.current().watching(engine),
                post(self._engines, engine.instance, COMPLETIONS, _INTRODUCTION, rank_header(engine)) as leg,
            ):
                reply = ConnectorReply.in_reply(await leg.json())
        except EngineFailure as failure:
            return failure
        except Rejection as rejection:
            refusal = str(refusal_of(engine, rejection))
        known = _Known(engine.instance, reply, refusal)
        await self._check_reach(known)
        self._known[_key(engine)] = known
        return None

    async def _check_reach(self, known: _Known) -> None:
        if known.reply:
            with suppress(ClientError, TimeoutError):
                async with self._connectors.get(
                    f"http://{known.reply.address}/health", timeout=QUICK
                ) as response:
                    known.is_reachable = response.ok

    def _is_reachable(self, engine: MappedEngine) -> bool:
        known = self._known.get(_key(engine))
        return known is not None and known.is_reachable

    async def _call(
        self, engine: MappedEngine, method: str, path: str, timeout: ClientTimeout
    ) -> Json | None:
        known = self._known.get(_key(engine))
        if not (known and known.reply):
            return None
        url = f"http://{known.reply.address}{path}"
        try:
            async with self._connectors.request(
                method, url, timeout=timeout, raise_for_status=True
            ) as response:
                answer: Json = await response.json(content_type=None) or {}
                return answer
        except (ClientError, TimeoutError, ValueError):
            known.is_reachable = False
            return None

    def _start_chore(self, chore: Coroutine[Any, Any, object]) -> None:
        task = asyncio.create_task(chore)
        self._chores.add(task)
        task.add_done_callback(self._chores.discard)


def _key(engine: MappedEngine) -> _Key:
    return _Key(engine.id, engine.instance.url)


def _failure_in(reply: ConnectorReply, instance_name: str) -> str | None:
    if reply.mismatch:
        return f"{instance_name} and a peer are set up differently: {reply.mismatch}"
    if reply.path_failure:
        return f"a read path of {instance_name} has failed: {reply.path_failure}"
    return None


def _misconfigured(known: list[_Known]) -> str | None:
    """Name an engine that runs no connector or has the other side's role, or two that cannot share KV."""
    first: tuple[str, dict[str, str]] | None = None
    for each in known:
        name = each.instance.name
        if each.reply is None:
            return each.refusal or f"{name} is declared with the DualPath connector, but does not run it"
        if each.reply.kv_role == _WRONG_KV_ROLE[each.instance.role]:
            return f"{name} is declared as {each.instance.role}, but its kv_role is {each.reply.kv_role}"
        first = first or (name, each.reply.identity)
        first_name, identity = first
        if differing := [part for part, value in identity.items() if each.reply.identity.get(part) != value]:
            return (
                f"{first_name} and {name} differ in {', '.join(differing)}, so decode recomputes each prompt"
            )
    return None
