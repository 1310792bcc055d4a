"""A supervisor or a load balancer probes these views. Any request that meets an outage is told its cause."""

import logging
import sys
from http import HTTPStatus

from django.http import HttpRequest, HttpResponse, JsonResponse
from django.template.loader import render_to_string
from django.utils.deprecation import MiddlewareMixin
from django.views import defaults

from controlplane.outages.causes import Outage, outage_of
from controlplane.outages.readiness import present_outage
from controlplane.rest import failure

log = logging.getLogger(__name__)


def alive(request: HttpRequest) -> JsonResponse:
    """Answer as long as the process runs."""
    return JsonResponse({"ok": True})


def ready(request: HttpRequest) -> JsonResponse:
    """Answer 200 only while the database takes reads and writes."""
    if outage := present_outage():
        return JsonResponse({"ok": False, "detail": outage.value}, status=HTTPStatus.SERVICE_UNAVAILABLE)
    return JsonResponse({"ok": True})


class OutageMiddleware(MiddlewareMixin):
    """This middleware answers 503 for a view that has met an outage."""

    def process_exception(self, request: HttpRequest, error: Exception) -> HttpResponse | None:
        outage = outage_of(error)
        if outage is None:
            return None
        log.error("a request failed", exc_info=error)
        return _unavailable(request, outage)


def server_error(request: HttpRequest) -> HttpResponse:
    """Answer for an exception that nothing has caught, such as one from another middleware."""
    error = sys.exception()
    if error and (outage := outage_of(error)):
        return _unavailable(request, outage)
    return defaults.server_error(request)


def _unavailable(request: HttpRequest, outage: Outage) -> HttpResponse:
    wants_a_page = "text/html" in request.headers.get("Accept", "") and not request.path.startswith("/api/")
    if not wants_a_page:
        return failure(HTTPStatus.SERVICE_UNAVAILABLE, outage.value)
    # The template is not given the request, whose user would be looked up in the database.
    page = render_to_string("registration/outage.html", {"problem": outage.sentence})
    return HttpResponse(page, status=HTTPStatus.SERVICE_UNAVAILABLE)
