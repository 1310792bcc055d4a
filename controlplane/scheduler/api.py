from ninja import Router

from controlplane.rest import Json, Request
from controlplane.scheduler import drains, services

router = Router(tags=["scheduler"])


@router.get("clusters/{name}/plan", response=Json)
def read_plan(request: Request, name: str) -> Json:
    """The plan in force, and the last plan that each live follower acknowledged."""
    return services.plan_in_force(request.auth, name)


@router.post("clusters/{name}/nodes/{node}/drain", response=Json)
def drain(request: Request, name: str, node: str) -> Json:
    """Its instances finish what they have, and get nothing new. `obeyed` says if anything follows plans."""
    return drains.set_drained(request.auth, name, node, True)


@router.delete("clusters/{name}/nodes/{node}/drain", response=Json)
def return_to_service(request: Request, name: str, node: str) -> Json:
    return drains.set_drained(request.auth, name, node, False)
