"""A request that names a stored response goes to the engine that holds it, or is told why it cannot."""

from agents.gateway.errors import Rejection
from agents.gateway.serving_cluster import ServingCluster
from twin.scheduling.engine_map import EngineId
from twin.scheduling.health import EngineHealth, avoided_instances

HOW_TO_STORE = (
    "vLLM stores responses only with VLLM_ENABLE_RESPONSES_API_STORE=1, and loses them when it restarts"
)


def response_not_found(why: str) -> Rejection:
    """Return the error by which OpenAI's clients know to start afresh."""
    message = f"{why}; send the whole conversation as input, with no previous_response_id"
    return Rejection(404, message, {"code": "previous_response_not_found", "param": "previous_response_id"})


def require_holder(cluster: ServingCluster, holder: EngineId) -> None:
    """Raise a Rejection unless the engine can be given the next turn."""
    engine = cluster.load_of(holder)
    if engine is None:
        raise response_not_found(f"{holder.instance}, which held that response, has left the cluster")
    instance = engine.mapped.instance
    if instance.engine == "sglang" and instance.role != "colocated":
        raise response_not_found("SGLang stores no response when it has separate prefill and decode engines")
    if engine.in_service:
        return
    if cluster.dispatcher.unhealthy.get(instance.name) is EngineHealth.DEAD:
        raise response_not_found(f"{instance.name}, which holds that response, is down")
    if avoided_instances([instance], cluster.dispatcher.plan):
        raise response_not_found(f"{instance.name}, which holds that response, is being drained")
    raise holder_is_away(holder)


def holder_is_away(holder: EngineId) -> Rejection:
    return Rejection(503, f"{holder.instance}, which holds that response, cannot be given requests just now")
