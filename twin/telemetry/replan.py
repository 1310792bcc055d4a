"""Decides, from the latest samples, whether a cluster needs a new plan."""

from statistics import median
from typing import NamedTuple

from twin.scheduling.thresholds import Traffic, make_plan
from twin.specs.cluster import Cluster
from twin.specs.plan import Plan
from twin.specs.policy import Switches
from twin.telemetry.watch import EVIDENCE_S, Watch

ASSUMED_TRAFFIC = Traffic(input_tokens=32_721, hit_tokens=32_292)
"""Until there are samples: the DualPath paper's 64K data set."""
LONGEST_PROMPT_TOKENS = 10**7
"""A mean past this is a broken counter, not traffic."""
FEWEST_REQUESTS = 20
HYSTERESIS = 1.25


class Orders(NamedTuple):
    """What the operators have asked for."""

    cluster: Cluster
    switches: Switches
    policy_revision: int
    drained: tuple[str, ...] = ()


def replan(orders: Orders, watch: Watch, now: float, old: Plan | None) -> Plan | None:
    """A new plan if the orders changed or a measured threshold has drifted. Else the old one stands."""
    traffic = _measured_traffic(watch, now)
    same_orders = old is not None and (old.policy_revision, old.avoid) == (
        orders.policy_revision,
        orders.drained,
    )
    if traffic is None and same_orders:
        return None
    live = [node for node in watch.nodes.values() if node.role == "prefill" and not node.is_stale(now)]
    speeds = [node.storage_bytes_per_s for node in live if node.storage_bytes_per_s]
    speed = median(speeds) if speeds else orders.cluster.prefill.hardware.storage_bytes_per_s
    plan = make_plan(orders.cluster, orders.switches, traffic or ASSUMED_TRAFFIC, speed)
    if (
        old
        and same_orders
        and _near(old.alpha_tokens, plan.alpha_tokens)
        and _near(old.beta_tokens, plan.beta_tokens)
    ):
        return None
    basis = "from the latest samples" if traffic else "assumed, for want of samples"
    reasons = *plan.reasons, f"the mean prompt is {basis}", *(f"{node} is drained" for node in orders.drained)
    return plan.model_copy(
        update={
            "number": old.number + 1 if old else 1,
            "policy_revision": orders.policy_revision,
            "avoid": orders.drained,
            "reasons": reasons,
        }
    )


def _measured_traffic(watch: Watch, now: float) -> Traffic | None:
    figures = watch.figures(now, EVIDENCE_S)
    requests, tokens = figures.requests_per_s or 0, figures.prompt_tokens_per_s
    if requests * EVIDENCE_S < FEWEST_REQUESTS or not tokens or figures.hit_rate is None:
        return None
    prompt = tokens / requests
    return Traffic(prompt, figures.hit_rate * prompt) if 1 <= prompt <= LONGEST_PROMPT_TOKENS else None


def _near(old: float, new: float) -> bool:
    return old / HYSTERESIS <= new <= old * HYSTERESIS
