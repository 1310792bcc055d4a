"""Where would a request go now? A scratch dispatcher answers, with its ledger filled in from telemetry."""

from twin.control.replan import ASSUMED_TRAFFIC
from twin.scheduling.dispatcher import Dispatcher
from twin.scheduling.engine_map import EngineMap, MappedEngine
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
    """There are no engines if the request would wait, be rejected, or find no engine that answers."""
    read_tokens: dict[Role, int] = {}
    reasons: list[str]


def preview_placement(
    definition: ClusterDefinition, plan: Plan, status: Status, input_tokens: int, hit_tokens: int
) -> Placement:
    """Place one request. An instance's load is taken to be even over its engines, and idle if unreported."""
    dispatcher = Dispatcher[Ticket](EngineMap.of(definition), plan)
    cluster = dispatcher.engine_map.cluster
    if not dispatcher.fits(input_tokens):
        most = dispatcher.engine_map.decode_capacity_tokens
        engine = "an engine" if cluster.colocated else "a decode engine"
        return Placement(reasons=[f"It would be rejected: {engine} holds {most:,} tokens."])
    _assume_engine_loads(dispatcher, status)
    _assume_read_queues(dispatcher, status)
    # An instance that does not report may still answer the gateway, so it is only suspect.
    silent = [instance.name for instance in status.instances if instance.state != "ready"]
    dispatcher.set_health(dict.fromkeys(silent, EngineHealth.SUSPECT))

    ticket = Ticket(input_tokens, min(hit_tokens, input_tokens))
    if not cluster.store:  # The cached tokens can then be only on the engine that computed them.
        ticket.hit_tokens = 0
    dispatcher.submit(ticket)
    if dispatcher.dispatch():
        if doubts := _doubts(ticket, silent):
            return Placement(reasons=doubts)
        return Placement(
            engines={
                role: str(ticket.placed_on[role].mapped) for role in cluster.pools if role in ticket.placed_on
            },
            read_tokens=ticket.read_tokens if cluster.store else {},
            reasons=_reasons(dispatcher, status, ticket),
        )
    if dispatcher.queue().get("colocated"):
        return Placement(reasons=["It would wait: every colocated engine has more than beta to do."])
    if dispatcher.queue()["prefill"]:
        return Placement(reasons=["It would wait: every prefill engine has more than beta to do."])
    return Placement(reasons=["It would wait: no decode engine has room in its HBM."])


def _doubts(ticket: Ticket, silent: list[str]) -> list[str]:
    """Name each pool in which the dispatcher had to fall back on an instance that is not answering."""
    return [
        f"It may fail: no {role} instance that could take it is known to answer. "
        f"It would be tried on {engine.mapped.instance.name}."
        for role, engine in ticket.placed_on.items()
        if engine.mapped.instance.name in silent
    ]


def _reasons(dispatcher: Dispatcher[Ticket], status: Status, ticket: Ticket) -> list[str]:
    cluster = dispatcher.engine_map.cluster
    policy = dispatcher.scheduler.placement
    reasons = _reasons_for_the_pool(dispatcher, ticket) if cluster.colocated and cluster.prefill else []
    if "colocated" in ticket.placed_on:
        engine = ticket.placed_on["colocated"].mapped
        reasons.append(f"Colocated: {engine}. {policy.colocated_rule}{_kv_usage_note(engine, status)}")
    else:
        decode = ticket.placed_on["decode"].mapped
        reasons.append(
            f"Decode: {decode.instance.name}. {policy.decode_rule}{_kv_usage_note(decode, status)}"
        )
        reasons.append(f"Prefill: {ticket.placed_on['prefill'].mapped}. {policy.prefill_rule}")
    if cluster.store:
        reasons.append(_read_reason(status, ticket))
    elif ticket.reusable_tokens:
        reasons.append("There is no store, so the cached tokens hit only on an engine that still holds them.")
    if dispatcher.plan.switches.keep_in != "none" and cluster.decode:
        reasons.append(
            "If a decode engine had retained the last turn's KV, it would go there and read nothing."
        )
    return reasons


def _reasons_for_the_pool(dispatcher: Dispatcher[Ticket], ticket: Ticket) -> list[str]:
    """Explain the choice between the colocated pool, and prefill and decode."""
    switches = dispatcher.plan.switches
    is_colocated = "colocated" in ticket.placed_on
    suits_colocated = dispatcher.colocated.suits(ticket)
    if is_colocated != suits_colocated:
        return ["Pool: the pool that would otherwise take it has no instance in service."]
    threshold = f"disaggregate_tokens ({switches.disaggregate_tokens:,})"
    if is_colocated:
        return [f"Pool: a colocated engine would compute fewer of its tokens than {threshold}."]
    return [f"Pool: a colocated engine would have to compute at least {threshold} of its tokens."]


def _kv_usage_note(engine: MappedEngine, status: Status) -> str:
    usage = next((each.kv_usage for each in status.instances if each.name == engine.instance.name), None)
    return "" if usage is None else f" Its KV space is {share(usage)} full."


def _read_reason(status: Status, ticket: Ticket) -> str:
    backlogs_s = {node.name: node.read_backlog_s for node in status.nodes}
    reason = f"Reading: {ticket.read_reason}."
    for role in ticket.read_tokens:
        backlog_s = backlogs_s.get(ticket.placed_on[role].mapped.nodes[0].name)
        if backlog_s is not None:
            reason += f" The {role} node's read queue is {seconds(backlog_s)}."
    return reason


def _assume_engine_loads(dispatcher: Dispatcher[Ticket], status: Status) -> None:
    views = {instance.name: instance for instance in status.instances}
    for role, pool in dispatcher.ledger.pools.items():
        prompt_tokens = _mean_prompt_tokens(status, role)
        for engine in pool.engines.values():
            view = views.get(engine.instance.name)
            if view is None:
                continue
            ranks = len(engine.instance.engines)
            waiting_tokens = (view.waiting or 0) / ranks * prompt_tokens
            held_tokens = (view.kv_usage or 0) * dispatcher.engine_map.decode_capacity_tokens
            match role:
                case "prefill":
                    engine.add(round(waiting_tokens + (view.running or 0) / ranks * prompt_tokens))
                case "decode":
                    engine.add(round(held_tokens))
                case "colocated":
                    engine.add(round(held_tokens + waiting_tokens))
                    engine.prompt_tokens = round(waiting_tokens)
            engine.node.update_least_loaded()


def _mean_prompt_tokens(status: Status, role: Role) -> float:
    traffic = status.traffic_of(role)
    if traffic.requests_per_s and traffic.prompt_tokens_per_s:
        return traffic.prompt_tokens_per_s / traffic.requests_per_s
    return ASSUMED_TRAFFIC.input_tokens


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
