from ninja import Query, Router, Status

from controlplane.clusters import services as clusters
from controlplane.faults import services
from controlplane.rest import ApiRequest, Json, Page, Paging, page
from twin.specs.fault import Fault

router = Router(tags=["faults"])


@router.get("clusters/{name}/faults", response=Page)
def list_faults(request: ApiRequest, name: str, paging: Query[Paging]) -> Page:
    """Those in force, or yet to start."""
    return page(services.in_force(clusters.get(request.auth, name)), paging, services.describe)


@router.post("clusters/{name}/faults", response={201: Json})
def inject_fault(request: ApiRequest, name: str, fault: Fault) -> Status[Json]:
    """Into a simulated cluster. `at_s` counts from now."""
    return Status(201, services.inject(request.auth, name, fault))


@router.delete("clusters/{name}/faults/{int:number}", response={204: None})
def end_fault(request: ApiRequest, name: str, number: int) -> Status[None]:
    services.end(request.auth, name, number)
    return Status(204, None)
