"""Where would a request go now? A scratch dispatcher answers, with its ledger filled in from telemetry."""

from twin.control.replan import ASSUMED_TRAFFIC
from twin.scheduling.dispatcher import Dispatcher
from twin.scheduling.engine_map import EngineMap
from twin.scheduling.health import EngineHealth
from twin.scheduling.ticket import Ticket
from twin.schema import Spec
from twin.specs.definition import ClusterDefinition
from twin.specs.plan import Plan
from twin.specs.roles import Role
from twin.telemetry.cluster_state import Status
from twin.units import seconds, share


class Placement(Spec):
    engines: dict[Role, str] = {}
    """There are no engines if the request would wait, or be rejected."""
    read_tokens: dict[Role, int] = {}
    reasons: list[str]


def preview_placement(
    definition: ClusterDefinition, plan: Plan, status: Status, input_tokens: int, hit_tokens: int
) -> Placement:
    """Place one request. An instance's load is taken to be even over its engines, and idle if unreported."""
    dispatcher = Dispatcher[Ticket](EngineMap.of(definition), plan)
    if not dispatcher.fits(input_tokens):
        most = dispatcher.engine_map.decode_capacity_tokens
        return Placement(reasons=[f"It would be rejected: a decode engine holds {most:,} tokens."])
    _assume_engine_loads(dispatcher, status)
    _assume_read_queues(dispatcher, status)
    # An instance that does not report may still answer the gateway, so it is only suspect.
    silent = [instance.name for instance in status.instances if instance.state != "ready"]
    dispatcher.set_health(dict.fromkeys(silent, EngineHealth.SUSPECT))

    ticket = Ticket(input_tokens, min(hit_tokens, input_tokens))
    dispatcher.submit(ticket)
    if dispatcher.dispatch():
        return Placement(
            engines={role: str(ticket.placed_on[role].mapped) for role in dispatcher.ledger.pools},
            read_tokens=ticket.read_tokens,
            reasons=_reasons(dispatcher, status, ticket),
        )
    if dispatcher.queue()["prefill"]:
        return Placement(reasons=["It would wait: every prefill engine has more than beta to do."])
    return Placement(reasons=["It would wait: no decode engine has room in its HBM."])


def _reasons(dispatcher: Dispatcher[Ticket], status: Status, ticket: Ticket) -> list[str]:
    policy = dispatcher.scheduler.placement
    prefill = ticket.placed_on["prefill"].mapped
    decode = ticket.placed_on["decode"].mapped
    kv_usage = {instance.name: instance.kv_usage for instance in status.instances}
    backlogs_s = {node.name: node.read_backlog_s for node in status.nodes}
    decode_reason = f"Decode: {decode.instance.name}. {policy.decode_rule}"
    decode_usage = kv_usage.get(decode.instance.name)
    if decode_usage is not None:
        decode_reason += f" Its KV space is {share(decode_usage)} full."
    read_reason = f"Reading: {ticket.read_reason}."
    for role in dispatcher.ledger.pools:
        backlog_s = backlogs_s.get(ticket.placed_on[role].mapped.nodes[0].name)
        if backlog_s is not None:
            read_reason += f" The {role} node's read queue is {seconds(backlog_s)}."
    reasons = [decode_reason, f"Prefill: {prefill}. {policy.prefill_rule}", read_reason]
    if dispatcher.plan.switches.keep_in != "none":
        reasons.append(
            "If a decode engine had retained the last turn's KV, it would go there and read nothing."
        )
    return reasons


def _assume_engine_loads(dispatcher: Dispatcher[Ticket], status: Status) -> None:
    views = {instance.name: instance for instance in status.instances}
    prompt_tokens = ASSUMED_TRAFFIC.input_tokens
    if status.requests_per_s and status.prompt_tokens_per_s:
        prompt_tokens = status.prompt_tokens_per_s / status.requests_per_s
    for role, pool in dispatcher.ledger.pools.items():
        for engine in pool.engines.values():
            view = views.get(engine.instance.name)
            if view is None:
                continue
            if role == "prefill":
                requests = (view.waiting or 0) + (view.running or 0)
                tokens = requests / len(engine.instance.engines) * prompt_tokens
            else:
                tokens = (view.kv_usage or 0) * dispatcher.engine_map.decode_capacity_tokens
            engine.add(round(tokens))
            engine.node.update_least_loaded()


def _assume_read_queues(dispatcher: Dispatcher[Ticket], status: Status) -> None:
    cluster = dispatcher.engine_map.cluster
    token_bytes = max(1, cluster.model.kv_bytes_per_token(cluster.kv_dtype))
    queued_bytes = {
        node.name: (node.read_backlog_s or 0) * (node.full_speed_bytes_per_s or 0) for node in status.nodes
    }
    for pool in dispatcher.ledger.pools.values():
        for node in pool.nodes:
            size_bytes = sum(queued_bytes.get(spec.name, 0) for spec in node.specs)
            node.read_queue_tokens = round(size_bytes / token_bytes)
