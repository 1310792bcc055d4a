from typing import Annotated

from ninja import Field, Query, Router, Schema, Status

from controlplane.rest import ApiRequest, Json
from controlplane.telemetry import services

router = Router(tags=["telemetry"])

Moment = Annotated[float, Field(ge=0, le=1e11, description="Seconds since the epoch")]


class Span(Schema):
    since: Moment | None = None
    until: Moment | None = None


@router.get("clusters/{name}/status", response=Json)
def read_status(request: ApiRequest, name: str) -> Json:
    """The last few seconds, with a diagnosis. Unknown is null."""
    return services.status(request.auth, name)


@router.get("clusters/{name}/telemetry", response=Json)
def read_telemetry(request: ApiRequest, name: str, span: Query[Span]) -> Json:
    """The figures of `status` over time; by default the last five minutes."""
    return services.telemetry(request.auth, name, span.since, span.until)


@router.get("clusters/{name}/telemetry/nodes", response=Json)
def read_node_telemetry(request: ApiRequest, name: str, span: Query[Span]) -> Json:
    """Up to 60 snapshots of each node's NICs, queue and HBM; by default over the last five minutes."""
    return services.by_node(request.auth, name, span.since, span.until)


@router.get("clusters/{name}/inventory", response=Json)
def read_inventory(request: ApiRequest, name: str) -> Json:
    """Each node as its agent last saw it, and where that differs from the declared topology."""
    return services.inventory(request.auth, name)


@router.delete("clusters/{name}/agents/{agent}", response={204: None})
def forget_agent(request: ApiRequest, name: str, agent: str) -> Status[None]:
    """Drops an agent that is gone for good from the present, with its nodes, instances and alert."""
    services.forget_source(request.auth, name, agent)
    return Status(204, None)
