import gzip

from django.db.models import QuerySet
from django.http import HttpResponse
from django.middleware.gzip import re_accepts_gzip
from ninja import Query, Router, Status
from ninja.pagination import paginate

from controlplane.access.api_request import ApiRequest
from controlplane.errors import Conflict
from controlplane.incidents import services as incidents
from controlplane.incidents.models import Incident
from controlplane.incidents.schemas import IncidentDetail
from controlplane.rest import Pagination, refusals
from controlplane.telemetry import services
from controlplane.telemetry.schemas import (
    ClusterStatus,
    History,
    Inventory,
    NodeHistory,
    PastStatus,
    TimeRange,
)

router = Router(tags=["telemetry"])


def _large_json(request: ApiRequest, json: bytes) -> HttpResponse:
    """Return a reply that may be a megabyte, which Django's own gzip would take thrice as long over."""
    response = HttpResponse(json, content_type="application/json; charset=utf-8")
    response["Vary"] = "Accept-Encoding"
    if re_accepts_gzip.search(request.headers.get("Accept-Encoding", "")):
        response.content = gzip.compress(json, compresslevel=1, mtime=0)
        response["Content-Encoding"] = "gzip"
    return response


@router.get("clusters/{name}/status", response=ClusterStatus | PastStatus)
def read_status(request: ApiRequest, name: str, time_range: Query[TimeRange]) -> HttpResponse | PastStatus:
    """Return the figures of the last few seconds, or of a range, with their diagnosis. Null is unknown."""
    if time_range.since is None and time_range.until is None:
        return _large_json(request, services.status_json(request.auth, name))
    return services.status_between(request.auth, name, time_range.since, time_range.until)


@router.get("clusters/{name}/incidents", response=list[IncidentDetail])
@paginate(Pagination, describe=incidents.describe)
def list_incidents(request: ApiRequest, name: str, time_range: Query[TimeRange]) -> QuerySet[Incident]:
    """List the incidents, newest first. By default the range has no bounds."""
    return services.incidents_between(request.auth, name, time_range.since, time_range.until)


@router.get("clusters/{name}/telemetry", response=History)
def read_telemetry(request: ApiRequest, name: str, time_range: Query[TimeRange]) -> HttpResponse:
    """Return the figures of `status` over time, by default for the last five minutes."""
    return _large_json(
        request, services.read_history_json(request.auth, name, time_range.since, time_range.until)
    )


@router.get("clusters/{name}/telemetry/nodes", response=NodeHistory)
def read_node_telemetry(request: ApiRequest, name: str, time_range: Query[TimeRange]) -> NodeHistory:
    """Return up to 60 snapshots of each node's NICs, queue and HBM, by default for the last five minutes."""
    return services.read_node_history(request.auth, name, time_range.since, time_range.until)


@router.get("clusters/{name}/inventory", response=Inventory)
def read_inventory(request: ApiRequest, name: str) -> Inventory:
    """Return each node as its agent last saw it, and where that differs from the declared topology."""
    return services.inventory(request.auth, name)


@router.delete("clusters/{name}/inventory/{node}", response={204: None, **refusals(Conflict)})
def forget_node(request: ApiRequest, name: str, node: str) -> Status[None]:
    """Drop a node that is gone for good from the status, with its instances and alert."""
    services.forget_node(request.auth, name, node)
    return Status(204, None)


@router.delete("clusters/{name}/agents/{agent}", response={204: None})
def forget_agent(request: ApiRequest, name: str, agent: str) -> Status[None]:
    """Drop an agent that is gone for good from the status, with its nodes, instances and alert."""
    services.forget_source(request.auth, name, agent)
    return Status(204, None)
