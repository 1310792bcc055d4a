"""Every route that the gateway serves. A new route is a handler and one line in `Routes.table`."""

from functools import partial

from aiohttp import ClientSession, web

from agents.gateway.bodies import CHAT, COMPLETIONS, JSON_TYPE, MAX_BODY_BYTES
from agents.gateway.completions import CompletionHandler
from agents.gateway.engine_client import get_text
from agents.gateway.errors import Rejection
from agents.gateway.plan_store import PlanStore
from agents.serving import Handler, is_authorised

PATHS_WITHOUT_KEY = {"/health"}
RETRYABLE_STATUSES = (429, 503)
MAX_INSTANCES_ASKED_FOR_MODELS = 3


class Routes:
    """A handler that raises a `Rejection` answers the client in OpenAI's error format."""

    def __init__(self, session: ClientSession, plans: PlanStore, completions: CompletionHandler) -> None:
        self._session = session
        self._plans = plans
        self._completions = completions

    def table(self) -> list[web.RouteDef]:
        return [
            web.post(CHAT, self._completions.handle),
            web.post(COMPLETIONS, self._completions.handle),
            web.get("/v1/models", self._list_models),
            web.get("/health", self._health),
        ]

    async def _list_models(self, request: web.Request) -> web.Response:
        """Pass on an engine's list of models. Healthy instances are asked first."""
        cluster = self._plans.require_cluster()
        unhealthy = cluster.dispatcher.unhealthy
        instances = sorted(cluster.instances.values(), key=lambda each: (each.name in unhealthy, each.role))
        for instance in instances[:MAX_INSTANCES_ASKED_FOR_MODELS]:
            models = await get_text(self._session, instance, "/v1/models")
            if models is not None:
                return web.Response(body=models.encode(), content_type=JSON_TYPE)
        raise Rejection.saying(502, "no engine lists its models")

    async def _health(self, request: web.Request) -> web.Response:
        cluster = self._plans.require_cluster()
        return web.json_response(
            {
                "plan": cluster.dispatcher.plan.number,
                "in_flight": cluster.in_flight,
                "queued": len(cluster.dispatcher.waiting),
                "out_of_service": len(cluster.dispatcher.unhealthy),
            }
        )


def make_application(routes: Routes, api_key: str) -> web.Application:
    middleware = web.middleware(partial(_authenticate_and_handle, api_key))
    application = web.Application(client_max_size=MAX_BODY_BYTES, middlewares=[middleware])
    application.add_routes(routes.table())
    return application


async def _authenticate_and_handle(
    api_key: str, request: web.Request, handler: Handler
) -> web.StreamResponse:
    if request.path not in PATHS_WITHOUT_KEY and not is_authorised(request, api_key):
        return _error_response(Rejection.saying(401, "the API key is missing or wrong"))
    try:
        return await handler(request)
    except web.HTTPClientError as error:
        return _error_response(Rejection.saying(error.status, error.text or error.reason))
    except Rejection as rejection:
        return _error_response(rejection)


def _error_response(rejection: Rejection) -> web.Response:
    headers = {"Retry-After": "1"} if rejection.status in RETRYABLE_STATUSES else None
    return web.Response(body=rejection.body, status=rejection.status, content_type=JSON_TYPE, headers=headers)
