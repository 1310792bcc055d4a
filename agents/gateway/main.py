"""Joins the gateway's parts, and runs them until a signal has drained it."""

import asyncio
import logging
from dataclasses import dataclass

from aiohttp import ClientSession, ClientTimeout, DummyCookieJar, TCPConnector

from agents.gateway.connectors import Connectors
from agents.gateway.delivery import Delivery
from agents.gateway.dualpath import DualPath
from agents.gateway.front import JSON, Front
from agents.gateway.health import Health
from agents.gateway.orders import Orders
from agents.gateway.records import Served, TurnsTable
from agents.gateway.relay import Relay
from agents.gateway.reporting import Reporter
from agents.link.uplink import Uplink
from agents.serving import bearer, cancel_and_wait, serving, until_signalled
from twin.errors import InputError

log = logging.getLogger(__name__)
IDLE_S = 4
"""Both engines close a connection that has been idle for 5 s."""


@dataclass(frozen=True)
class Settings:
    host: str
    port: int
    key: str
    engine_key: str
    most_queued: int
    wait_s: float
    drain_s: float
    stall_s: float


async def run(uplink: Uplink, orders: Orders, table: TurnsTable | None, settings: Settings) -> None:
    uplink.on_message = orders.hear
    to_engines = _session(bearer(settings.engine_key))
    to_connectors = _session({})
    delivery = Delivery()
    connectors = Connectors(to_engines, to_connectors, orders)
    reporter = Reporter(uplink, orders, connectors)

    def tell(served: Served) -> None:
        reporter.served.append(served)
        delivery.add(served)
        try:
            if table:
                table.add(served)
        except OSError as error:
            log.error("a turn was not recorded: %s", error)

    relay = Relay(to_engines, orders, DualPath(connectors), settings.wait_s, tell)
    front = Front(to_engines, orders, relay, settings.key, settings.most_queued)
    health = Health(to_engines, orders, delivery, settings.stall_s)
    chores = asyncio.gather(_listen(uplink, orders), reporter.run(), health.run(), connectors.run())
    try:
        async with (
            to_engines,
            to_connectors,
            serving(front.application(), settings.host, settings.port, settings.drain_s),
        ):
            print(f"The gateway listens on {settings.host}, port {settings.port}.", flush=True)
            await until_signalled(chores)
    finally:
        await cancel_and_wait(chores)


def _session(headers: dict[str, str]) -> ClientSession:
    return ClientSession(
        connector=TCPConnector(limit=0, keepalive_timeout=IDLE_S),
        timeout=ClientTimeout(sock_connect=5),
        headers={"Content-Type": JSON} | headers,
        skip_auto_headers=["Accept-Encoding"],
        cookie_jar=DummyCookieJar(),
    )


async def _listen(uplink: Uplink, orders: Orders) -> None:
    try:
        await uplink.stay_connected()
    except InputError as refusal:
        if orders.pool is None:
            raise
        log.error("%s; serving goes on, by the last plan", refusal)
