"""Builds the gateway from its parts, and runs it until a signal arrives and its requests have drained."""

import asyncio
import gc
from dataclasses import dataclass

from agents.gateway.front.access import ApiKeys
from agents.gateway.front.budget import ByteBudget
from agents.gateway.front.routes import Routes
from agents.gateway.front.upstreams import Upstreams
from agents.gateway.metrics import GatewayMetrics
from agents.gateway.serving_cluster import QueueLimits
from agents.gateway.upstream import ClusterLink, Upstream
from agents.serving import serving
from agents.tasks import beside, until_signalled


@dataclass(frozen=True)
class GatewaySettings:
    """The help of `twinpath-agent gateway` describes these settings."""

    host: str
    port: int
    api_keys: ApiKeys
    engine_key: str
    queue: QueueLimits
    max_held_bytes: int
    client_timeout_s: float
    drain_s: float
    stall_s: float


async def run(links: list[ClusterLink], settings: GatewaySettings) -> None:
    budget = ByteBudget(settings.max_held_bytes)
    metrics = GatewayMetrics([link.plans for link in links], lambda: budget.held_bytes, budget.most_bytes)
    upstreams = [
        Upstream(link, metrics, settings.engine_key, settings.queue, settings.stall_s) for link in links
    ]
    routes = Routes(Upstreams(upstreams), settings.api_keys, budget, settings.client_timeout_s, metrics)
    gc.freeze()  # A full collection would otherwise walk every module's objects, and pause all streams.
    async with beside(*(upstream.run() for upstream in upstreams)):
        async with serving(routes.application(), settings.host, settings.port, settings.drain_s):
            print(f"The gateway listens on {settings.host}, port {settings.port}.", flush=True)
            await until_signalled()
        await asyncio.gather(*(upstream.say_goodbye() for upstream in upstreams))
