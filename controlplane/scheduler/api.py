from ninja import Field, Query, Router, Schema

from controlplane.rest import ApiRequest, Json
from controlplane.scheduler import drains, services

router = Router(tags=["scheduler"])


@router.get("clusters/{name}/plan", response=Json)
def read_plan(request: ApiRequest, name: str) -> Json:
    """The plan in force, and the last plan that each live follower acknowledged."""
    return services.plan_in_force(request.auth, name)


class Prompt(Schema):
    input_tokens: int = Field(32_000, ge=1, le=100_000_000)
    hit_tokens: int = Field(0, ge=0, le=100_000_000)


@router.get("clusters/{name}/placement", response=Json)
def read_placement(request: ApiRequest, name: str, prompt: Query[Prompt]) -> Json:
    """Where such a request would go now, and why."""
    return services.placement(request.auth, name, prompt.input_tokens, prompt.hit_tokens)


@router.post("clusters/{name}/nodes/{node}/drain", response=Json)
def drain(request: ApiRequest, name: str, node: str) -> Json:
    """Its instances finish what they have, and get nothing new. `obeyed` says if anything follows plans."""
    return drains.set_drained(request.auth, name, node, True)


@router.delete("clusters/{name}/nodes/{node}/drain", response=Json)
def return_to_service(request: ApiRequest, name: str, node: str) -> Json:
    return drains.set_drained(request.auth, name, node, False)
