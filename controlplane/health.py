"""Probes for a supervisor or a load balancer."""

from django.db import Error
from django.http import HttpRequest, JsonResponse

from controlplane.clusters.models import Cluster


def alive(request: HttpRequest) -> JsonResponse:
    return JsonResponse({"ok": True})


def ready(request: HttpRequest) -> JsonResponse:
    try:
        Cluster.objects.exists()
    except Error:
        return JsonResponse({"ok": False, "detail": "the database does not answer"}, status=503)
    return JsonResponse({"ok": True})
