"""These functions find what a cluster really does of its stored policy, now or in a past stretch."""

from datetime import UTC, datetime

from controlplane.clusters import rows
from controlplane.clusters.models import Cluster
from controlplane.telemetry.state import steering_sources
from twin.control.effective_policy import EffectivePolicy, as_planned, permitted, unsteered
from twin.scheduling.capabilities import Capabilities
from twin.schema import MAYBE_NEWER
from twin.specs.policy import Policy, Switches
from twin.telemetry.aggregates import ClusterAggregate
from twin.telemetry.cluster_state import ClusterState

MIN_STEERED_SHARE = 0.9
"""A stretch was steered if a gateway reported for this share of it. A few samples may be late or lost."""


def capabilities_of(cluster: Cluster) -> Capabilities:
    """Return what a follower could do here. Real engines that are not declared are taken to be stock vLLM."""
    declared = rows.capabilities(cluster)
    if cluster.simulated or declared.engine:
        return declared
    return Capabilities(engine="vllm")


def is_steered(cluster: Cluster, state: ClusterState, now: float) -> bool:
    if cluster.simulated:
        return True
    live_sources = state.live_sources(now)
    return any(name in live_sources for name in steering_sources(cluster))


def current(cluster: Cluster, state: ClusterState, now: float) -> EffectivePolicy:
    """Return the policy that the cluster follows now."""
    stored = rows.stored_policy(cluster)
    if not is_steered(cluster, state, now):
        return unsteered(stored)
    return permitted(stored, capabilities_of(cluster), state.outages(now))


def if_applied(cluster: Cluster, policy: Policy, state: ClusterState, now: float) -> EffectivePolicy:
    """Return what would come of a policy once something follows it."""
    followed = permitted(policy, capabilities_of(cluster), state.outages(now))
    if not is_steered(cluster, state, now):
        followed.assumptions.append("It takes effect only once the gateway places this cluster's requests.")
    return followed


def during(
    cluster: Cluster, since: float, until: float, aggregate: ClusterAggregate, seconds: int
) -> EffectivePolicy | None:
    """Return the policy that was in force throughout a stretch, or None if it changed within the stretch.

    `aggregate` and `seconds` are the stretch's total from the history.
    """
    start = datetime.fromtimestamp(since, UTC)
    end = datetime.fromtimestamp(until, UTC)
    revision = cluster.policies.filter(created_at__lt=end).first()
    if revision is None:
        return None
    stored = Policy.model_validate(revision.policy)
    if not cluster.simulated:
        steered_s = _steered_s(aggregate, seconds)
        if not steered_s:
            return unsteered(stored)
        if steered_s < MIN_STEERED_SHARE * seconds:
            return None
    if revision.number > 1 and revision.created_at >= start:
        return None
    return _under_plans_between(cluster, stored, start, end)


def _steered_s(aggregate: ClusterAggregate, seconds: int) -> float:
    if aggregate.steered_s.value is not None:
        return aggregate.steered_s.value
    # An earlier release did not count steered seconds. Its history shows a gateway by the reads it asked for.
    return 0 if aggregate.pool("prefill").asked_bytes.value is None else seconds


def _under_plans_between(
    cluster: Cluster, stored: Policy, start: datetime, end: datetime
) -> EffectivePolicy | None:
    """Return the policy by the plans of a stretch, or None if they differ in their switches or connector."""
    number_at_start = cluster.plans.filter(created_at__lt=start).values_list("number", flat=True).first()
    plans = cluster.plans.filter(number__gte=number_at_start or 0, created_at__lt=end)
    # A plan of an earlier release has no `connector`, which reads as None.
    settings = [
        (switches, bool(connector))
        for switches, connector in plans.values_list("plan__switches", "plan__connector")
    ]
    if not settings:  # those plans are no longer kept
        return permitted(stored, capabilities_of(cluster))
    if any(each != settings[0] for each in settings):
        return None
    switches, connector = settings[0]
    capabilities = capabilities_of(cluster)._replace(connector=connector)
    return as_planned(stored, Switches.model_validate(switches, context=MAYBE_NEWER), capabilities)
