from ninja import Router

from controlplane.rest import Json, Request
from controlplane.scheduler import services

router = Router(tags=["scheduler"])


@router.get("clusters/{name}/plan", response=Json)
def read_plan(request: Request, name: str) -> Json:
    """The plan in force, and the last plan that each live follower acknowledged."""
    return services.plan_in_force(request.auth, name)
