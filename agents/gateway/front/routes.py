"""Every route that the gateway serves. A new route is a handler and one line in `Routes.table`."""

import asyncio
from collections.abc import Awaitable, Callable
from functools import partial
from typing import NamedTuple

from aiohttp import web
from prometheus_client import CONTENT_TYPE_PLAIN_0_0_4

from agents.gateway.apis.base import Api
from agents.gateway.apis.completions import CHAT, COMPLETIONS
from agents.gateway.apis.messages import MESSAGES
from agents.gateway.apis.responses import RESPONSES
from agents.gateway.bodies import Json
from agents.gateway.errors import Rejection
from agents.gateway.front.access import ApiKeys
from agents.gateway.front.budget import ByteBudget
from agents.gateway.front.exchange import CLIENT_LEFT, Exchange
from agents.gateway.front.generation import GenerationHandler
from agents.gateway.front.passthrough import ask_any_engine, get_stored_response
from agents.gateway.front.upstreams import Upstreams
from agents.gateway.metrics import GatewayMetrics
from agents.gateway.serving_cluster import ServingCluster


class Route(NamedTuple):
    method: str
    path: str
    handler: Callable[[Exchange], Awaitable[web.StreamResponse]]
    errors_as: Api = CHAT
    """A Rejection that the handler raises is written in this API's format."""
    counted_as: str | None = None
    """The route's requests are counted in /metrics under this name."""
    needs_key: bool = True


class Routes:
    def __init__(
        self,
        upstreams: Upstreams,
        keys: ApiKeys,
        budget: ByteBudget,
        client_timeout_s: float,
        metrics: GatewayMetrics,
    ) -> None:
        self._upstreams = upstreams
        self._keys = keys
        self._budget = budget
        self._client_timeout_s = client_timeout_s
        self._metrics = metrics

    def table(self) -> list[Route]:
        generate = GenerationHandler(self._upstreams).handle
        pass_on = partial(ask_any_engine, self._upstreams)
        apis = [CHAT, COMPLETIONS, MESSAGES, RESPONSES]
        return [
            *(Route("POST", api.path, partial(generate, api), api, api.name) for api in apis),
            Route("POST", "/v1/messages/count_tokens", pass_on, MESSAGES, "count_tokens"),
            Route("POST", "/tokenize", pass_on, counted_as="tokenize"),
            Route("POST", "/detokenize", pass_on, counted_as="detokenize"),
            Route("GET", "/v1/responses/{id}", partial(get_stored_response, self._upstreams)),
            Route("GET", "/v1/models", self._list_models),
            Route("GET", "/metrics", self._serve_metrics),
            Route("GET", "/health", self._health, needs_key=False),
            Route("GET", "/livez", _say_alive, needs_key=False),
            Route("HEAD", "/health", self._health, needs_key=False),
            Route("*", "/v1/messages{rest:.*}", _refuse_unknown, MESSAGES),
            Route("*", "/{path:.*}", _refuse_unknown),
        ]

    def application(self) -> web.Application:
        application = web.Application()
        for route in self.table():
            application.router.add_route(route.method, route.path, partial(self._handle, route))
        return application

    async def _handle(self, route: Route, request: web.Request) -> web.StreamResponse:
        exchange = Exchange(request, self._budget, self._client_timeout_s)
        try:
            if route.needs_key:
                exchange.client = self._keys.identify(request.headers)
            return await route.handler(exchange)
        except Rejection as rejection:
            return exchange.refuse(rejection, route.errors_as.error_body(rejection))
        except ConnectionError:
            return exchange.stream or web.Response(status=CLIENT_LEFT)
        finally:
            exchange.release()
            if route.counted_as:
                labels = (exchange.cluster_name, route.counted_as, exchange.class_name, exchange.status)
                asyncio.get_running_loop().call_soon(self._metrics.count_request, *labels)

    async def _list_models(self, exchange: Exchange) -> web.StreamResponse:
        return await exchange.reply({"object": "list", "data": await self._upstreams.list_models()})

    async def _serve_metrics(self, exchange: Exchange) -> web.StreamResponse:
        return web.Response(body=self._metrics.text(), headers={"Content-Type": CONTENT_TYPE_PLAIN_0_0_4})

    async def _health(self, exchange: Exchange) -> web.StreamResponse:
        """Answer 503 until some cluster can be served. With several, give each one's figures too."""
        clusters = {each.name: each.plans.cluster for each in self._upstreams.all}
        figures = {name: _figures_of(cluster) for name, cluster in clusters.items() if cluster}
        if len(clusters) == 1 or not figures:
            return await exchange.reply(_figures_of(self._upstreams.all[0].plans.require_cluster()))
        counts = ("in_flight", "queued", "out_of_service")
        totals = {count: sum(each[count] for each in figures.values()) for count in counts}
        return await exchange.reply(totals | {"clusters": {name: figures.get(name) for name in clusters}})


def _figures_of(cluster: ServingCluster) -> Json:
    return {
        "plan": cluster.dispatcher.plan.number,
        "in_flight": cluster.in_flight,
        "queued": len(cluster.dispatcher.waiting),
        "out_of_service": len(cluster.dispatcher.unhealthy),
    }


async def _say_alive(exchange: Exchange) -> web.StreamResponse:
    """Answer even with no engines, since a restart of the gateway would bring none."""
    return await exchange.reply({})


async def _refuse_unknown(exchange: Exchange) -> web.StreamResponse:
    request = exchange.request
    raise Rejection(404, f"the gateway does not serve {request.method} {request.raw_path:.100}")
