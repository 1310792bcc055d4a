"""The REST API gathers each app's router, checks tokens, and gives every error one shape."""

from collections.abc import Callable
from http import HTTPStatus
from mimetypes import guess_type
from pathlib import Path
from typing import Any

import ninja
import orjson
from django.http import Http404, HttpRequest, HttpResponse
from django.views.decorators.csrf import csrf_exempt
from ninja import Swagger
from ninja.errors import HttpError, ValidationError
from ninja.parser import Parser
from ninja.renderers import JSONRenderer
from ninja.security import HttpBearer
from ninja.throttling import AuthRateThrottle
from pydantic_core import to_json

from controlplane.access import api as access
from controlplane.access.actors import Actor
from controlplane.alerts import api as alerts
from controlplane.clusters import api as clusters
from controlplane.errors import Refusal
from controlplane.faults import api as faults
from controlplane.manifests import api as manifests
from controlplane.openapi import DocumentedApi
from controlplane.pods import api as pods
from controlplane.policies import api as policies
from controlplane.policy_changes import api as policy_changes
from controlplane.predictions import api as predictions
from controlplane.rest import failure
from controlplane.scaling import api as scaling
from controlplane.scheduler import api as scheduler
from controlplane.telemetry import api as telemetry
from controlplane.tokens import api as tokens
from controlplane.tokens.services import authenticate
from controlplane.whatif import api as whatif
from twin.errors import InputError, explain_problems
from twin.io.limits import require_within_limits

_DESCRIPTION = """Make a token with `twinpath token create NAME --role viewer`.
Every error is `{"detail": "what is wrong"}`. A list that has a `count` takes `limit` and `offset`.
A cluster's `observations` and `drift` are not paged: they return all of their `items`."""
_ROUTERS = (
    clusters.router,
    policy_changes.router,
    policies.router,
    telemetry.router,
    pods.router,
    scheduler.router,
    scaling.router,
    faults.router,
    predictions.router,
    whatif.router,
    alerts.router,
    manifests.router,
    tokens.router,
    access.router,
)
"""The documentation lists the routes in this order."""


class Bearer(HttpBearer):
    def authenticate(self, request: HttpRequest, token: str) -> Actor | None:
        return authenticate(token)


class _LimitedJsonParser(Parser):
    def parse_body(self, request: HttpRequest) -> Any:
        return require_within_limits(orjson.loads(request.body), "the body")


class _FastJsonRenderer(JSONRenderer):
    def render(self, request: HttpRequest, data: Any, *, response_status: int) -> bytes:
        return to_json(data, inf_nan_mode="null")


def _refusing_unknown_parameters(run: Any) -> Callable[..., Any]:
    """Wrap an operation's `run`. If a write ignored a misspelt `dry_run`, it would make the change."""
    queries = [model for model in run.__self__.models if model.__ninja_param_source__ == "query"]
    known = [name for query in queries for name in query.__ninja_flatten_map__]

    def run_or_refuse(request: HttpRequest, **path_values: str) -> Any:
        unknown = [name for name in request.GET if name not in known]
        if request.method == "GET" or not unknown:
            return run(request, **path_values)
        takes = " and ".join(known) or "none"
        detail = f"{unknown[0]!r:.80} is not a parameter of this request, which takes {takes}"
        return failure(HTTPStatus.UNPROCESSABLE_ENTITY, detail)

    return run_or_refuse


api = DocumentedApi(
    title="Twinpath",
    version="1",
    description=_DESCRIPTION,
    auth=Bearer(),
    parser=_LimitedJsonParser(),
    renderer=_FastJsonRenderer(),
    throttle=AuthRateThrottle("200/s"),
    docs=Swagger(settings={"validatorUrl": None}),
)
api.add_decorator(_refusing_unknown_parameters, mode="view")
for router in _ROUTERS:
    api.add_router("", router)


def docs_asset(request: HttpRequest, name: str) -> HttpResponse:
    """Serve a file of Swagger UI from Ninja's own package, so that the documentation works offline."""
    path = Path(ninja.__file__).with_name("static") / name
    if not path.is_file():
        raise Http404
    content_type, _ = guess_type(name)
    return HttpResponse(path.read_bytes(), content_type=content_type)


@csrf_exempt
def unknown_route(request: HttpRequest) -> HttpResponse:
    return failure(HTTPStatus.NOT_FOUND, "no such route; /api/v1/docs lists them")


@api.exception_handler(InputError)
def _on_refusal(request: HttpRequest, error: InputError) -> HttpResponse:
    status = error.status if isinstance(error, Refusal) else HTTPStatus.UNPROCESSABLE_ENTITY
    return failure(status, str(error))


@api.exception_handler(ValidationError)
def _on_invalid_request(request: HttpRequest, error: ValidationError) -> HttpResponse:
    problems = [problem | {"loc": _location_for_client(problem["loc"])} for problem in error.errors]
    return failure(HTTPStatus.UNPROCESSABLE_ENTITY, explain_problems(problems))


def _location_for_client(location: tuple[str | int, ...]) -> list[str | int]:
    """Drop what Ninja puts before a key: where it came from and, for a body, the view's argument."""
    source, *keys = location
    if source == "body":
        return keys[1:]
    return keys


@api.exception_handler(HttpError)
def _on_http_error(request: HttpRequest, error: HttpError) -> HttpResponse:
    detail = f"{error}: {error.__cause__}" if error.__cause__ else str(error)
    return failure(error.status_code, detail)
