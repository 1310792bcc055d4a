"""Decides, from the latest samples, whether a cluster needs a new plan."""

from statistics import median
from typing import NamedTuple

from twin.control.steering import read_rates, read_shares, unhealthy_nodes
from twin.control.thresholds import make_plan
from twin.scheduling.capabilities import Capabilities
from twin.specs.cluster import ClusterSpec
from twin.specs.plan import Plan
from twin.specs.policy import Switches
from twin.specs.traffic import MeanPrompt
from twin.telemetry.bandwidth import HYSTERESIS, near
from twin.telemetry.cluster_state import EVIDENCE_S, ClusterState
from twin.units import size

ASSUMED_TRAFFIC = MeanPrompt(input_tokens=32_721, hit_tokens=32_292)
"""Until there are samples: the DualPath paper's 64K data set."""
LONGEST_PROMPT_TOKENS = 10**7
"""A mean past this is a broken counter, not traffic."""
FEWEST_REQUESTS = 20


class PlanInputs(NamedTuple):
    """What the operators have asked for."""

    cluster: ClusterSpec
    switches: Switches
    policy_revision: int
    drained: tuple[str, ...] = ()
    abilities: Capabilities = Capabilities()


def replan(orders: PlanInputs, watch: ClusterState, now: float, old: Plan | None) -> Plan | None:
    """A new plan if the orders changed or something measured has drifted. Else the old one stands."""
    cluster, nodes = orders.cluster, list(watch.nodes.values())
    switches, limits = orders.abilities.permit(orders.switches, watch.outages(now))
    efficiency, rates, ill = cluster.calibration.storage_efficiency, {}, {}
    if switches.steer:
        rates = read_rates(nodes, efficiency, old.read_bytes_per_s if old else {})
        ill = unhealthy_nodes(nodes, switches, now)
    avoid = tuple(sorted({*orders.drained, *ill}))
    same_policy = old is not None and (old.policy_revision, old.switches) == (
        orders.policy_revision,
        switches,
    )
    unmoved = (
        old is not None
        and same_policy
        and (old.avoid, old.read_bytes_per_s) == (avoid, rates)
        and old.connector == orders.abilities.connector
        and set(limits) <= set(old.reasons)
    )
    traffic = _measured_traffic(watch, now)
    if traffic is None and unmoved:
        return None
    live = [node for node in nodes if node.role == "prefill" and not node.is_stale(now)]
    speeds = [
        rates[node.name] / efficiency if node.name in rates else node.storage_bytes_per_s or 0
        for node in live
        if node.storage_bytes_per_s or rates.get(node.name)
    ]
    speed = median(speeds) if speeds else cluster.prefill.hardware.storage_bytes_per_s
    plan = make_plan(cluster, switches, traffic or ASSUMED_TRAFFIC, speed)
    if (
        old
        and unmoved
        and near(old.alpha_tokens, plan.alpha_tokens)
        and near(old.beta_tokens, plan.beta_tokens)
    ):
        return None
    reasons = [
        *plan.reasons,
        f"the mean prompt is {'from the latest samples' if traffic else 'assumed, for want of samples'}",
    ]
    if old and same_policy and traffic is None:  # what was measured is better than what is assumed
        plan, reasons[1:] = plan.model_copy(update={"beta_tokens": old.beta_tokens}), old.reasons[1:3]
    reasons += limits
    reasons += [f"{node} is drained" for node in orders.drained]
    reasons += [f"{node} {why}" for node, why in ill.items()]
    usual = median(rates.values()) if rates else 0
    reasons += [
        f"{node} reads {size(rate, '/s')} against the usual {size(usual, '/s')}, so its share is less"
        for node, rate in rates.items()
        if rate < usual / HYSTERESIS
    ]
    return plan.model_copy(
        update={
            "number": old.number + 1 if old else 1,
            "policy_revision": orders.policy_revision,
            "wanted": orders.switches if limits else None,
            "connector": orders.abilities.connector,
            "avoid": avoid,
            "read_bytes_per_s": rates,
            "read_share": read_shares(nodes, rates, switches, set(avoid)),
            "reasons": tuple(reasons),
        }
    )


def _measured_traffic(watch: ClusterState, now: float) -> MeanPrompt | None:
    figures = watch.figures(now, EVIDENCE_S)
    requests, tokens = figures.requests_per_s or 0, figures.prompt_tokens_per_s
    if requests * EVIDENCE_S < FEWEST_REQUESTS or not tokens or figures.hit_rate is None:
        return None
    prompt = tokens / requests
    return MeanPrompt(prompt, figures.hit_rate * prompt) if 1 <= prompt <= LONGEST_PROMPT_TOKENS else None
