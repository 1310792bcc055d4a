"""These functions find what a cluster really does of its stored policy, now or in a past stretch."""

from datetime import UTC, datetime
from itertools import pairwise

from controlplane.clusters import rows
from controlplane.clusters.models import Cluster
from controlplane.telemetry.folding import steering_sources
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
    steered_share = steered_s(cluster, aggregate, seconds) / max(1, seconds)
    if not cluster.simulated and not steered_share:
        return unsteered(stored)
    if not is_steered_throughout_or_never(steered_share):
        return None
    if revision.number > 1 and revision.created_at >= start:
        return None
    return _under_plans_between(cluster, stored, start, end)


def times_of_changes(cluster: Cluster, since: float) -> list[float]:
    """Return the sorted times since then at which the policy, or a plan's switches or connector, changed."""
    start = datetime.fromtimestamp(since, UTC)
    revisions = cluster.policies.filter(number__gt=1, created_at__gte=start)
    times = list(revisions.values_list("created_at", flat=True))
    plans = cluster.plans.order_by("number").values_list("created_at", "plan__switches", "plan__connector")
    settings = [(created_at, (switches, bool(connector))) for created_at, switches, connector in plans]
    times += [created_at for (_, before), (created_at, after) in pairwise(settings) if after != before]
    return sorted(time.timestamp() for time in times)


def is_steered_throughout_or_never(steered_share: float) -> bool:
    return not steered_share or steered_share >= MIN_STEERED_SHARE


def steered_s(cluster: Cluster, aggregate: ClusterAggregate, seconds: int) -> float:
    """Return for how many of an aggregate's seconds something placed requests by our plans."""
    if cluster.simulated:
        return seconds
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
