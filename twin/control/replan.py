"""Each tick decides from the latest samples whether a cluster needs a new plan."""

from statistics import median
from typing import NamedTuple

from twin.control.drains import Drains
from twin.control.steering import read_rates, read_shares, unhealthy_nodes
from twin.control.thresholds import make_plan
from twin.scheduling.capabilities import Capabilities
from twin.specs.cluster import ClusterSpec
from twin.specs.plan import Plan
from twin.specs.policy import Switches
from twin.specs.traffic import MeanPrompt
from twin.telemetry.bandwidth import HYSTERESIS, is_near
from twin.telemetry.cluster_state import DIAGNOSIS_WINDOW_S, ClusterState
from twin.units import size

ASSUMED_TRAFFIC = MeanPrompt(input_tokens=32_721, hit_tokens=32_292)
"""The mean prompt of the DualPath paper's 64K data set is assumed until there are samples."""
MAX_MEAN_TOKENS = 10**7
"""A mean length past this comes from a broken counter, not from traffic."""
MIN_MEASURED_REQUESTS = 20
"""The mean prompt is measured only from a window that holds this many requests."""


class PlanInputs(NamedTuple):
    """Operators decide these inputs of a plan. The rest come from telemetry."""

    cluster: ClusterSpec
    switches: Switches
    policy_revision: int
    drains: Drains = Drains()
    idle_nodes: frozenset[str] = frozenset()
    """The drains leave no instance in service on these nodes."""
    capabilities: Capabilities = Capabilities()


class _Routing(NamedTuple):
    """Routing is the part of a plan other than its thresholds. Any change in it makes a new plan."""

    switches: Switches
    switch_limits: list[str]
    """Each sentence names a switch that the engines do not permit, and says why."""
    read_rates: dict[str, float]
    unhealthy: dict[str, str]
    avoid: tuple[str, ...]


def replan(inputs: PlanInputs, state: ClusterState, now: float, old: Plan | None) -> Plan | None:
    """Return a new plan if the inputs have changed or a measurement has drifted, or None if `old` stands."""
    routing = _routing(inputs, state, now, old)
    traffic = _measured_traffic(state, now)
    routing_stands = old is not None and _has_routing(old, inputs, routing)
    if routing_stands and traffic is None:
        return None
    line_rate = _prefill_line_rate(inputs.cluster, state, now, routing.read_rates)
    plan = make_plan(inputs.cluster, routing.switches, traffic or ASSUMED_TRAFFIC, line_rate)
    if inputs.cluster.prefill and inputs.cluster.store:
        # An alpha of 0 would mean that no prefill node reads.
        plan = plan.model_copy(update={"alpha_tokens": max(1, plan.alpha_tokens)})
    if old is not None and routing_stands and _thresholds_are_near(old, plan):
        return None

    with_beta = plan
    reasons = list(plan.reasons)
    if traffic is not None:
        reasons.append("the mean prompt is from the latest samples")
    elif old is not None and _has_policy(old, inputs, routing):
        # A beta that was measured earlier is better than one that is assumed.
        # Its reason is the last of the thresholds', and the next says where the mean prompt came from.
        with_beta = old
        beta_reasons = slice(len(reasons) - 1, len(reasons) + 1)
        reasons[beta_reasons] = old.reasons[beta_reasons]
    else:
        reasons.append("the mean prompt is assumed, because too few requests have been reported")
    reasons += _routing_reasons(inputs, routing)
    nodes = list(state.nodes.values())
    not_reading = inputs.idle_nodes.union(routing.avoid)
    return plan.model_copy(
        update={
            "number": old.number + 1 if old else 1,
            "policy_revision": inputs.policy_revision,
            "wanted": inputs.switches if routing.switch_limits else None,
            "connector": inputs.capabilities.connector,
            "beta_tokens": with_beta.beta_tokens,
            "colocated_beta_tokens": with_beta.colocated_beta_tokens,
            "avoid": routing.avoid,
            "drained_instances": inputs.drains.instances,
            "read_bytes_per_s": routing.read_rates,
            "read_share": read_shares(nodes, routing.read_rates, routing.switches, not_reading),
            "reasons": tuple(reasons),
        }
    )


def _routing(inputs: PlanInputs, state: ClusterState, now: float, old: Plan | None) -> _Routing:
    switches, switch_limits = inputs.capabilities.permit(inputs.switches, state.outages(now))
    rates: dict[str, float] = {}
    unhealthy: dict[str, str] = {}
    if switches.steer:
        nodes = list(state.nodes.values())
        planned_rates = old.read_bytes_per_s if old else {}
        if inputs.cluster.store:
            rates = read_rates(nodes, inputs.cluster.calibration.storage_efficiency, planned_rates)
        heard_on_time = [node for node in nodes if not state.is_catching_up(node.source, now)]
        unhealthy = unhealthy_nodes(heard_on_time, switches, now)
    avoid = tuple(sorted({*inputs.drains.nodes, *unhealthy}))
    return _Routing(switches, switch_limits, rates, unhealthy, avoid)


def _has_policy(plan: Plan, inputs: PlanInputs, routing: _Routing) -> bool:
    return (
        plan.policy_revision == inputs.policy_revision
        and plan.switches == routing.switches
        and _has_thresholds_for(plan, inputs.cluster)
    )


def _has_thresholds_for(plan: Plan, cluster: ClusterSpec) -> bool:
    """Say whether the plan has the thresholds that these pools use. It may be from before an edit of them."""
    uses_alpha = bool(cluster.prefill and cluster.store)
    uses_two_betas = bool(cluster.prefill and cluster.colocated)
    return uses_alpha == bool(plan.alpha_tokens) and uses_two_betas == bool(plan.colocated_beta_tokens)


def _has_routing(plan: Plan, inputs: PlanInputs, routing: _Routing) -> bool:
    return (
        _has_policy(plan, inputs, routing)
        and plan.avoid == routing.avoid
        and plan.drained_instances == inputs.drains.instances
        and plan.read_bytes_per_s == routing.read_rates
        and plan.connector == inputs.capabilities.connector
        and all(limit in plan.reasons for limit in routing.switch_limits)
    )


def _thresholds_are_near(old: Plan, new: Plan) -> bool:
    return is_near(old.alpha_tokens, new.alpha_tokens) and is_near(old.beta_tokens, new.beta_tokens)


def _measured_traffic(state: ClusterState, now: float) -> MeanPrompt | None:
    figures = state.figures(now, DIAGNOSIS_WINDOW_S)
    requests_per_s = figures.requests_per_s or 0
    if requests_per_s * DIAGNOSIS_WINDOW_S < MIN_MEASURED_REQUESTS:
        return None
    if not figures.prompt_tokens_per_s or figures.hit_rate is None:
        return None
    input_tokens = figures.prompt_tokens_per_s / requests_per_s
    if not 1 <= input_tokens <= MAX_MEAN_TOKENS:
        return None
    return MeanPrompt(input_tokens=input_tokens, hit_tokens=figures.hit_rate * input_tokens)


def _prefill_line_rate(
    cluster: ClusterSpec, state: ClusterState, now: float, rates: dict[str, float]
) -> float:
    """Return the storage line rate of the median prefill node, or the declared one if none is reported.

    A node with a planned read rate counts as the line rate that would deliver that. The rate is 0
    where no prefill node reads.
    """
    if not (cluster.prefill and cluster.store):
        return 0
    line_rates = []
    for node in state.nodes.values():
        if node.role != "prefill" or node.is_stale(now):
            continue
        if node.name in rates and (rates[node.name] or node.storage_bytes_per_s):
            line_rates.append(rates[node.name] / cluster.calibration.storage_efficiency)
        elif node.storage_bytes_per_s:
            line_rates.append(node.storage_bytes_per_s)
    return median(line_rates) if line_rates else cluster.prefill.hardware.storage_bytes_per_s


def _routing_reasons(inputs: PlanInputs, routing: _Routing) -> list[str]:
    reasons = list(routing.switch_limits)
    reasons += [f"{node} is drained" for node in inputs.drains.nodes]
    reasons += [f"the instance {instance} is drained" for instance in inputs.drains.instances]
    reasons += [f"{node} {problem}" for node, problem in routing.unhealthy.items()]
    if routing.read_rates:
        usual = median(routing.read_rates.values())
        reasons += [
            f"{node} reads {size(rate, '/s')} against the usual {size(usual, '/s')}, so it gets fewer reads"
            for node, rate in routing.read_rates.items()
            if rate < usual / HYSTERESIS
        ]
    return reasons
