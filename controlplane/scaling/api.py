from ninja import Router

from controlplane.rest import ApiRequest, Json
from controlplane.scaling import services

router = Router(tags=["scaling"])


@router.get("clusters/{name}/scaling", response=Json)
def read_advice(request: ApiRequest, name: str) -> Json:
    """For each side: the instances that it has, that the load needs, and that are advised now."""
    return services.read(request.auth, name)


@router.post("clusters/{name}/scaling/apply", response=Json)
def apply_advice(request: ApiRequest, name: str) -> Json:
    """To a simulated cluster, with its drain and restart times."""
    return services.apply(request.auth, name)
