from ninja import Query, Router, Status

from controlplane.access.api_request import ApiRequest
from controlplane.telemetry import services
from controlplane.telemetry.schemas import ClusterStatus, History, Inventory, NodeHistory, TimeRange

router = Router(tags=["telemetry"])


@router.get("clusters/{name}/status", response=ClusterStatus)
def read_status(request: ApiRequest, name: str) -> ClusterStatus:
    """Return the figures of the last few seconds, with a diagnosis. Null is unknown."""
    return services.status(request.auth, name)


@router.get("clusters/{name}/telemetry", response=History)
def read_telemetry(request: ApiRequest, name: str, time_range: Query[TimeRange]) -> History:
    """Return the figures of `status` over time, by default for the last five minutes."""
    return services.read_history(request.auth, name, time_range.since, time_range.until)


@router.get("clusters/{name}/telemetry/nodes", response=NodeHistory)
def read_node_telemetry(request: ApiRequest, name: str, time_range: Query[TimeRange]) -> NodeHistory:
    """Return up to 60 snapshots of each node's NICs, queue and HBM, by default for the last five minutes."""
    return services.read_node_history(request.auth, name, time_range.since, time_range.until)


@router.get("clusters/{name}/inventory", response=Inventory)
def read_inventory(request: ApiRequest, name: str) -> Inventory:
    """Return each node as its agent last saw it, and where that differs from the declared topology."""
    return services.inventory(request.auth, name)


@router.delete("clusters/{name}/agents/{agent}", response={204: None})
def forget_agent(request: ApiRequest, name: str, agent: str) -> Status[None]:
    """Drop an agent that is gone for good from the status, with its nodes, instances and alert."""
    services.forget_source(request.auth, name, agent)
    return Status(204, None)
