"""The REST API: its routers, its tokens, its documentation, and the one shape of its errors."""

from mimetypes import guess_type
from pathlib import Path
from typing import Any

import ninja
import orjson
from django.db import InterfaceError, OperationalError
from django.http import Http404, HttpRequest, HttpResponse
from django.views.decorators.csrf import csrf_exempt
from ninja import NinjaAPI, Swagger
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
from controlplane.faults import api as faults
from controlplane.manifests import api as manifests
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
from twin.io.limits import require_plain

_DESCRIPTION = """Make a token with `twinpath token create NAME --role viewer`.
Every error is `{"detail": "what is wrong"}`. Lists take `limit` and `offset`."""


class Bearer(HttpBearer):
    def authenticate(self, request: HttpRequest, token: str) -> Actor | None:
        return authenticate(token)


class _Json(Parser):
    def parse_body(self, request: HttpRequest) -> Any:
        return require_plain(orjson.loads(request.body), "the body")


class _QuickRenderer(JSONRenderer):
    def render(self, request: HttpRequest, data: Any, *, response_status: int) -> bytes:
        return to_json(data, inf_nan_mode="null")


api = NinjaAPI(
    title="Twinpath",
    version="1",
    description=_DESCRIPTION,
    auth=Bearer(),
    parser=_Json(),
    renderer=_QuickRenderer(),
    throttle=AuthRateThrottle("200/s"),
    docs=Swagger(settings={"validatorUrl": None}),
)
for module in (
    clusters,
    policy_changes,
    policies,
    telemetry,
    scheduler,
    scaling,
    faults,
    predictions,
    whatif,
    alerts,
    manifests,
    tokens,
    access,
):
    api.add_router("", module.router)


def docs_asset(request: HttpRequest, name: str) -> HttpResponse:
    """Swagger UI, from Ninja's own package, so that the documentation works offline."""
    if not (path := Path(ninja.__file__).with_name("static") / name).is_file():
        raise Http404
    return HttpResponse(path.read_bytes(), content_type=guess_type(name)[0])


@csrf_exempt
def unknown_route(request: HttpRequest) -> HttpResponse:
    return failure(404, "no such route; /api/v1/docs lists them")


@api.exception_handler(InterfaceError)
@api.exception_handler(OperationalError)
def _database_away(request: HttpRequest, error: Exception) -> HttpResponse:
    return failure(503, "the database does not answer; try again")


@api.exception_handler(InputError)
def _refused(request: HttpRequest, error: InputError) -> HttpResponse:
    return failure(getattr(error, "status", 422), str(error))


@api.exception_handler(ValidationError)
def _invalid(request: HttpRequest, error: ValidationError) -> HttpResponse:
    """Ninja starts each location with where it came from and, for a body, the argument's name."""
    problems = [each | {"loc": each["loc"][2 if each["loc"][0] == "body" else 1 :]} for each in error.errors]
    return failure(422, explain_problems(problems))


@api.exception_handler(HttpError)
def _unreadable(request: HttpRequest, error: HttpError) -> HttpResponse:
    return failure(error.status_code, f"{error}: {error.__cause__}" if error.__cause__ else str(error))
