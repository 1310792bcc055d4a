"""A supervisor or a load balancer probes these two views."""

from http import HTTPStatus

from django.db import Error
from django.http import HttpRequest, JsonResponse

from controlplane.clusters.models import Cluster


def alive(request: HttpRequest) -> JsonResponse:
    """Answer as long as the process runs."""
    return JsonResponse({"ok": True})


def ready(request: HttpRequest) -> JsonResponse:
    """Answer 200 only while the database answers too."""
    try:
        Cluster.objects.exists()
    except Error:
        body = {"ok": False, "detail": "the database does not answer"}
        return JsonResponse(body, status=HTTPStatus.SERVICE_UNAVAILABLE)
    return JsonResponse({"ok": True})
