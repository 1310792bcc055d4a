"""Builds the gateway from its parts, and runs it until a signal arrives and its requests have drained."""

import asyncio
import logging
from dataclasses import dataclass

from aiohttp import ClientSession, ClientTimeout, DummyCookieJar, TCPConnector

from agents.gateway.bodies import JSON_TYPE
from agents.gateway.completions import CompletionHandler
from agents.gateway.connectors import ConnectorRegistry
from agents.gateway.health import HealthChecker
from agents.gateway.p2p_monitor import P2pMonitor
from agents.gateway.plan_store import PlanStore
from agents.gateway.protocols.table import ProtocolTable
from agents.gateway.relay import Relay
from agents.gateway.reporting import Reporter
from agents.gateway.routes import Routes, make_application
from agents.gateway.served import ServedRequest
from agents.gateway.turns_table import TurnsTable
from agents.link.uplink import Uplink
from agents.serving import bearer, cancel_and_wait, serving, until_signalled
from twin.errors import InputError

log = logging.getLogger(__name__)
CONNECT_TIMEOUT_S = 5
KEEP_ALIVE_S = 4
"""Both vLLM and SGLang close a connection that has been idle for 5 s."""


@dataclass(frozen=True)
class GatewaySettings:
    """The help of `twinpath-agent gateway` describes these settings."""

    host: str
    port: int
    api_key: str
    engine_key: str
    max_queue: int
    max_wait_s: float
    drain_s: float
    stall_s: float


async def run(uplink: Uplink, plans: PlanStore, turns: TurnsTable | None, settings: GatewaySettings) -> None:
    uplink.follower = plans
    engine_session = _new_session(bearer(settings.engine_key))
    connector_session = _new_session({})
    p2p = P2pMonitor()
    connectors = ConnectorRegistry(engine_session, connector_session, plans)
    reporter = Reporter(uplink, plans, connectors)
    health = HealthChecker(engine_session, plans, p2p, settings.stall_s)

    def on_served(served: ServedRequest) -> None:
        reporter.add(served)
        p2p.add(served)
        if turns:
            _record_turn(turns, served)

    relay = Relay(engine_session, plans, ProtocolTable(connectors), settings.max_wait_s, on_served)
    routes = Routes(engine_session, plans, CompletionHandler(plans, relay, settings.max_queue))
    application = make_application(routes, settings.api_key)
    background = asyncio.gather(_run_uplink(uplink, plans), reporter.run(), health.run(), connectors.run())
    try:
        async with (
            engine_session,
            connector_session,
            serving(application, settings.host, settings.port, settings.drain_s),
        ):
            print(f"The gateway listens on {settings.host}, port {settings.port}.", flush=True)
            await until_signalled(background)
    finally:
        await cancel_and_wait(background)


def _new_session(headers: dict[str, str]) -> ClientSession:
    return ClientSession(
        connector=TCPConnector(limit=0, keepalive_timeout=KEEP_ALIVE_S),
        timeout=ClientTimeout(sock_connect=CONNECT_TIMEOUT_S),
        headers={"Content-Type": JSON_TYPE} | headers,
        skip_auto_headers=["Accept-Encoding"],
        cookie_jar=DummyCookieJar(),
    )


def _record_turn(turns: TurnsTable, served: ServedRequest) -> None:
    try:
        turns.add(served)
    except OSError as error:
        log.error("a turn was not recorded: %s", error)


async def _run_uplink(uplink: Uplink, plans: PlanStore) -> None:
    """Stay connected. A refusal by the control plane stops the gateway only if it has nothing to serve."""
    try:
        await uplink.stay_connected()
    except InputError as refusal:
        if plans.cluster is None:
            raise
        log.error("%s; serving goes on, by the last plan", refusal)
