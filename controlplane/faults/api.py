from django.db.models import QuerySet
from ninja import Router, Status
from ninja.pagination import paginate

from controlplane.access.api_request import ApiRequest
from controlplane.clusters import services as clusters
from controlplane.errors import Conflict
from controlplane.faults import services
from controlplane.faults.models import Injection
from controlplane.faults.schemas import InjectionDetail
from controlplane.rest import Pagination, refusals
from twin.specs.fault import Fault

router = Router(tags=["faults"])


@router.get("clusters/{name}/faults", response=list[InjectionDetail])
@paginate(Pagination, describe=services.describe)
def list_faults(request: ApiRequest, name: str) -> QuerySet[Injection]:
    """List the faults that are in force or have yet to start."""
    return services.in_force(clusters.get(request.auth, name))


@router.post("clusters/{name}/faults", response={201: InjectionDetail, **refusals(Conflict)})
def inject_fault(request: ApiRequest, name: str, fault: Fault) -> Status[InjectionDetail]:
    """Inject a fault into a simulated cluster. `at_s` counts from now."""
    return Status(201, services.inject(request.auth, name, fault))


@router.delete("clusters/{name}/faults/{int:number}", response={204: None})
def end_fault(request: ApiRequest, name: str, number: int) -> Status[None]:
    services.end(request.auth, name, number)
    return Status(204, None)
