from ninja import Query, Router

from controlplane.access.api_request import ApiRequest
from controlplane.errors import Conflict
from controlplane.rest import refusals
from controlplane.scheduler import services
from controlplane.scheduler.schemas import DrainResult, EstimatedPlacement, PlanInForce, PromptSize

router = Router(tags=["scheduler"])


@router.get("clusters/{name}/plan", response=PlanInForce)
def read_plan(request: ApiRequest, name: str) -> PlanInForce:
    """Return the plan in force, and the last plan that each live follower acknowledged."""
    return services.plan_in_force(request.auth, name)


@router.get("clusters/{name}/placement", response=EstimatedPlacement)
def read_placement(request: ApiRequest, name: str, prompt: Query[PromptSize]) -> EstimatedPlacement:
    """Return where a request of this size would go now, and why."""
    return services.placement(request.auth, name, prompt.input_tokens, prompt.hit_tokens)


@router.post("clusters/{name}/nodes/{node}/drain", response={200: DrainResult, **refusals(Conflict)})
def drain(request: ApiRequest, name: str, node: str) -> DrainResult:
    """Drain a node. Its instances finish their requests, and get no new ones."""
    return services.set_drained(request.auth, name, node, drained=True)


@router.delete("clusters/{name}/nodes/{node}/drain", response=DrainResult)
def return_to_service(request: ApiRequest, name: str, node: str) -> DrainResult:
    """Return a drained node to service."""
    return services.set_drained(request.auth, name, node, drained=False)
