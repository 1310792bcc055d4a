from ninja import Query, Router

from controlplane.access.api_request import ApiRequest
from controlplane.errors import Conflict
from controlplane.rest import refusals
from controlplane.scheduler import drains, services
from controlplane.scheduler.schemas import (
    EstimatedPlacement,
    InstanceDrain,
    NodeDrain,
    PlanInForce,
    PromptSize,
)

router = Router(tags=["scheduler"])


@router.get("clusters/{name}/plan", response=PlanInForce)
def read_plan(request: ApiRequest, name: str) -> PlanInForce:
    """Return the plan in force, and the last plan that each live follower acknowledged."""
    return services.plan_in_force(request.auth, name)


@router.get("clusters/{name}/placement", response=EstimatedPlacement)
def read_placement(request: ApiRequest, name: str, prompt: Query[PromptSize]) -> EstimatedPlacement:
    """Return where a request of this size would go now, and why."""
    return services.placement(request.auth, name, prompt.input_tokens, prompt.hit_tokens)


@router.get("clusters/{name}/nodes/{node}/drain", response=NodeDrain)
def read_drain(request: ApiRequest, name: str, node: str) -> NodeDrain:
    """Return whether a node is drained, and how many requests its instances still have."""
    return drains.of_node(request.auth, name, node)


@router.post("clusters/{name}/nodes/{node}/drain", response={200: NodeDrain, **refusals(Conflict)})
def drain(request: ApiRequest, name: str, node: str) -> NodeDrain:
    """Drain a node. Its instances finish their requests, and get no new ones."""
    return drains.set_node_drained(request.auth, name, node, drained=True)


@router.delete("clusters/{name}/nodes/{node}/drain", response=NodeDrain)
def return_to_service(request: ApiRequest, name: str, node: str) -> NodeDrain:
    """Return a drained node to service."""
    return drains.set_node_drained(request.auth, name, node, drained=False)


@router.get("clusters/{name}/instances/{instance}/drain", response=InstanceDrain)
def read_instance_drain(request: ApiRequest, name: str, instance: str) -> InstanceDrain:
    """Return whether an instance is drained, and how many requests it still has."""
    return drains.of_instance(request.auth, name, instance)


@router.post(
    "clusters/{name}/instances/{instance}/drain", response={200: InstanceDrain, **refusals(Conflict)}
)
def drain_instance(request: ApiRequest, name: str, instance: str) -> InstanceDrain:
    """Drain one instance. It finishes its requests, and gets no new ones."""
    return drains.set_instance_drained(request.auth, name, instance, drained=True)


@router.delete("clusters/{name}/instances/{instance}/drain", response=InstanceDrain)
def return_instance_to_service(request: ApiRequest, name: str, instance: str) -> InstanceDrain:
    """Return a drained instance to service."""
    return drains.set_instance_drained(request.auth, name, instance, drained=False)
