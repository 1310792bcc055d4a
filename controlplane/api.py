"""The REST API: its routers, its tokens, and the one shape of its errors."""

from django.core.exceptions import RequestDataTooBig
from django.http import HttpRequest, HttpResponse, JsonResponse
from django.views.decorators.csrf import csrf_exempt
from ninja import NinjaAPI
from ninja.errors import HttpError, ValidationError
from ninja.security import HttpBearer

from controlplane.access import api as access
from controlplane.access.actors import Actor
from controlplane.access.tokens import authenticate
from controlplane.clusters import api as clusters
from controlplane.policies import api as policies
from controlplane.scheduler import api as scheduler
from controlplane.telemetry import api as telemetry
from twin.errors import InputError, explain_problems


class Bearer(HttpBearer):
    def authenticate(self, request: HttpRequest, token: str) -> Actor | None:
        return authenticate(token)


api = NinjaAPI(title="Twinpath", version="1", auth=Bearer(), docs_url=None)
for module in clusters, policies, telemetry, scheduler, access:
    api.add_router("", module.router)


def failure(status: int, detail: str) -> HttpResponse:
    return JsonResponse({"detail": detail}, status=status)


@csrf_exempt
def unknown_route(request: HttpRequest) -> HttpResponse:
    return failure(404, "no such route; /api/v1/openapi.json lists them")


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


@api.exception_handler(RequestDataTooBig)
def _too_big(request: HttpRequest, error: RequestDataTooBig) -> HttpResponse:
    return failure(413, "the body is over 8 MiB")
