"""Serves one request: places it, runs its engines' protocol, and retries while that is safe."""

import asyncio
import secrets
import time
from collections.abc import Callable

from agents.gateway.apis.responses import RESPONSES
from agents.gateway.attempt import Attempt
from agents.gateway.blame import Blame
from agents.gateway.bodies import Json
from agents.gateway.engine_client import EngineClient
from agents.gateway.errors import EngineFailure, FailureKind, NoConnection, Rejection
from agents.gateway.holders import holder_is_away, require_holder
from agents.gateway.placement import Placement, engines_avoiding
from agents.gateway.protocols.base import EngineProtocol
from agents.gateway.protocols.table import ProtocolTable
from agents.gateway.request import Request
from agents.gateway.serving_cluster import QueueLimits, ServingCluster
from agents.gateway.stored_responses import new_response_id
from twin.scheduling.ledger import EngineLoad
from twin.specs.roles import Role


class Relay:
    def __init__(
        self,
        engines: EngineClient,
        protocols: ProtocolTable,
        limits: QueueLimits,
        on_served: Callable[[Attempt, float], None],
        on_failure: Callable[[EngineFailure], None],
    ) -> None:
        """`on_served` is given the attempt that succeeded and its end, once its answer is on its way."""
        self._engines = engines
        self._protocols = protocols
        self._limits = limits
        self._on_served = on_served
        self._on_failure = on_failure
        self._blame = Blame(engines)

    async def serve(self, cluster: ServingCluster, request: Request) -> Json:
        """Return the reply. For a stream, send its events, and return the one that the reader withheld."""
        failures: list[EngineFailure] = []
        chosen = None
        while True:
            attempt = await self._place(cluster, request, chosen)
            if failures:
                attempt.id = f"{request.id}-{secrets.token_hex(4)}"  # An engine may still know the first try.
            try:
                await self._run(attempt)
            except EngineFailure as failure:
                failures.append(failure.with_traceback(None))  # Its frames would keep the body in memory.
            else:
                asyncio.get_running_loop().call_soon(self._note_served, attempt, failures, time.monotonic())
                return attempt.reply
            finally:
                cluster.release(attempt.placement)
            chosen = self._prepare_retry(attempt, failures)

    async def _place(
        self, cluster: ServingCluster, request: Request, chosen: dict[Role, EngineLoad] | None
    ) -> Attempt:
        """Place the request on the chosen engines, or else wait for the dispatcher to choose."""
        priority = request.request_class.priority if request.request_class else 0
        earlier_turn = None
        if not (chosen or request.holder) and cluster.switches.keep_in != "none":
            earlier_turn = await self._protocols.for_cluster(cluster).find_retained(request.prompt)
        retained_by = earlier_turn.engine.id if earlier_turn else None
        placement = Placement(request.prompt, cluster.has_store, priority, retained_by)
        if request.holder:
            require_holder(cluster, request.holder)
            placement.pin_to(request.holder)
        try:
            if chosen:
                cluster.place_on(placement, chosen)
            else:
                await cluster.place(placement, self._limits)
        except BaseException:
            cluster.release(placement)
            raise
        fields = request.api.for_engines(request.body.fields)
        if request.api is RESPONSES:
            holder = placement.answering_engine.id
            response_id = new_response_id(cluster.definition.name, holder, request.client_id)
            fields = fields | {"request_id": response_id}
        return Attempt(self._engines, cluster, placement, request, fields, earlier_turn)

    async def _run(self, attempt: Attempt) -> None:
        # The cluster may have been edited during the wait, so the placed engine decides the protocol.
        placement = attempt.placement
        protocol = self._protocols.for_instance(placement.answering_engine.instance)
        holder = attempt.request.holder
        if holder and holder != placement.answering_engine.id:
            raise holder_is_away(holder)
        try:
            # The holder's decode engine prefills too, since no other has the history.
            if "prefill" in placement.engines and not holder:
                await protocol.serve_on_pair(attempt)
            elif attempt.fields.get("stream"):
                await protocol.serve_on_one(attempt, placement.answering_engine)
            else:
                await _serve_unstreamed_on_one(protocol, attempt)
        except Rejection:
            if attempt.last_called and attempt.first_sent_at is None:
                await self._blame.check_rejection(attempt.cluster, attempt.last_called)
            raise

    def _prepare_retry(
        self, attempt: Attempt, failures: list[EngineFailure]
    ) -> dict[Role, EngineLoad] | None:
        """Return the engines to try next, or None to queue again. Raise a Rejection if no try is left."""
        cluster = attempt.cluster
        *earlier, failure = failures
        is_repeat = any(each.instance.name == failure.instance.name for each in earlier)
        self._blame.failed(cluster, attempt.placement, failure, is_repeat)
        self._on_failure(failure)
        is_bound = attempt.first_sent_at is not None or attempt.request.holder is not None
        if is_bound or _tries_used(failures) > cluster.switches.retries:
            raise failure.as_rejection()
        if failure.kind in (FailureKind.DOWN, FailureKind.BROKEN):
            return None
        # The instance is still in service, so the dispatcher might well choose it again.
        failed_names = {each.instance.name for each in failures}
        others = engines_avoiding(failed_names, attempt.placement, cluster.dispatcher.ledger)
        if others is None and failure.kind is FailureKind.FULL:
            raise failure.as_rejection()
        return others

    def _note_served(self, attempt: Attempt, failures: list[EngineFailure], ended_at: float) -> None:
        self._blame.served(attempt.cluster, attempt.placement, failures)
        self._on_served(attempt, ended_at)


def _tries_used(failures: list[EngineFailure]) -> int:
    """Each instance may refuse a connection once for free, since many can die before a probe has noticed."""
    unreached = {each.instance.name for each in failures if isinstance(each, NoConnection)}
    return len(failures) - len(unreached)


async def _serve_unstreamed_on_one(protocol: EngineProtocol, attempt: Attempt) -> None:
    """Nothing shows when this prefill ends, so the dispatcher is told at the time that the plan expects."""
    cluster = attempt.cluster
    placement = attempt.placement
    prefill_s = cluster.expected_prefill_s(placement)
    timer = asyncio.get_running_loop().call_later(prefill_s, cluster.prefilled, placement)
    try:
        await protocol.serve_on_one(attempt, placement.answering_engine)
    finally:
        timer.cancel()
