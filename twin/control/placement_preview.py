"""Where a request would go now: the real dispatcher, with its ledger filled in from the live view."""

from twin.control.replan import ASSUMED_TRAFFIC
from twin.scheduling.dispatcher import Dispatcher, EngineHealth
from twin.scheduling.engine_map import EngineMap
from twin.scheduling.ticket import Ticket
from twin.schema import Spec
from twin.specs.definition import ClusterDefinition
from twin.specs.plan import Plan
from twin.specs.roles import ROLES, Role
from twin.telemetry.cluster_state import Status
from twin.units import seconds, share


class Placement(Spec):
    engines: dict[Role, str] = {}
    """Empty if it would wait."""
    read_tokens: dict[Role, int] = {}
    reasons: list[str]


def where(
    definition: ClusterDefinition, plan: Plan, status: Status, input_tokens: int, hit_tokens: int
) -> Placement:
    """An instance's load is taken to be even over its engines, and what is not reported to be nothing."""
    dispatcher = Dispatcher[Ticket](EngineMap.of(definition), plan)
    if not dispatcher.fits(input_tokens):
        most = dispatcher.engine_map.shape.decode_capacity_tokens
        return Placement(reasons=[f"It would be rejected: a decode engine holds {most:,} tokens."])
    _assume_load(dispatcher, status)
    # An instance that does not report may still answer the gateway.
    dispatcher.set_health(
        {each.name: EngineHealth.SUSPECT for each in status.instances if each.state != "ready"}
    )
    ticket = Ticket(input_tokens, min(hit_tokens, input_tokens))
    dispatcher.submit(ticket)
    if not dispatcher.dispatch():
        full = (
            "every prefill engine has more than beta to do"
            if dispatcher.queue()["prefill"]
            else "no decode engine has room in its HBM"
        )
        return Placement(reasons=[f"It would wait: {full}."])
    prefill = dispatcher.engine_map.engines["prefill"][ticket.prefill]
    decode = dispatcher.engine_map.engines["decode"][ticket.decode]
    held = next((each.kv_usage for each in status.instances if each.name == decode.instance.name), None)
    backlogs_s = {node.name: node.read_backlog_s for node in status.nodes}
    queues = [seconds(backlogs_s.get(engine.nodes[0].name)) for engine in (prefill, decode)]
    rule = {
        "balanced": "is the lightest engine, with nodes whose read queue is within alpha taken first",
        "affinity": "is the lightest engine; a prompt that was seen before would return to its engine",
        "round-robin": "stands for whichever engine is next in turn",
    }[plan.switches.placement]
    return Placement(
        engines={"prefill": str(prefill), "decode": str(decode)},
        read_tokens={"prefill": ticket.prefill_read_tokens, "decode": ticket.decode_read_tokens},
        reasons=[
            f"Decode: {decode.instance.name} holds the least KV of the instances in service ({share(held)}).",
            f"Prefill: {prefill} {rule}.",
            f"Reading: {ticket.reason}. The read queues are {queues[0]} "
            f"on prefill and {queues[1]} on decode.",
            *["If decode had kept its last turn, it would go there and read nothing."]
            * (dispatcher.plan.switches.keep_in != "none"),
        ],
    )


def _assume_load(dispatcher: Dispatcher[Ticket], status: Status) -> None:
    engine_map = dispatcher.engine_map
    views = {each.name: each for each in status.instances}
    nodes = {each.name: each for each in status.nodes}
    rate, tokens = status.requests_per_s, status.prompt_tokens_per_s
    prompt_tokens = tokens / rate if rate and tokens else ASSUMED_TRAFFIC.input_tokens
    token_bytes = max(1, engine_map.cluster.model.kv_bytes_per_token(engine_map.cluster.kv_dtype))
    for role in ROLES:
        for number, engine in engine_map.engines[role].items():
            if not (view := views.get(engine.instance.name)):
                continue
            if role == "prefill":
                held = ((view.waiting or 0) + (view.running or 0)) / engine.instance.dp * prompt_tokens
            else:
                held = (view.kv_usage or 0) * engine_map.shape.decode_capacity_tokens
            dispatcher.assume_held(role, number, round(held))
        for number, readers in enumerate(engine_map.readers[role]):
            seen = [nodes[node.name] for node in readers if node.name in nodes]
            queued_bytes = sum(
                (each.read_backlog_s or 0) * (each.full_speed_bytes_per_s or 0) for each in seen
            )
            dispatcher.assume_reading(role, number, round(queued_bytes / token_bytes))
