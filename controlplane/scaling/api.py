from ninja import Router

from controlplane.access.api_request import ApiRequest
from controlplane.errors import Conflict
from controlplane.rest import refusals
from controlplane.scaling import services
from controlplane.scaling.schemas import ScalingReport

router = Router(tags=["scaling"])


@router.get("clusters/{name}/scaling", response=ScalingReport)
def read_advice(request: ApiRequest, name: str) -> ScalingReport:
    """Return, for each pool, the instances that it has, that the load needs, and that are advised now."""
    return services.read(request.auth, name)


@router.post("clusters/{name}/scaling/apply", response={200: ScalingReport, **refusals(Conflict)})
def apply_advice(request: ApiRequest, name: str) -> ScalingReport:
    """Apply the advice to a simulated cluster. It takes effect after the drain and restart times."""
    return services.apply(request.auth, name)
