"""What a cluster really does of its stored policy, now or in a past stretch."""

from datetime import UTC, datetime

from controlplane.clusters import rows
from controlplane.clusters.models import Cluster
from controlplane.telemetry.present import STEERED, steering_sources
from twin.control.effective_policy import EffectivePolicy, as_planned, permitted, unsteered
from twin.scheduling.capabilities import Capabilities
from twin.schema import MAYBE_NEWER
from twin.specs.policy import Policy, Switches
from twin.telemetry.cluster_state import ClusterState
from twin.telemetry.tally import Tally

THROUGHOUT = 0.9
"""The share of a stretch in which a gateway must have reported. A few samples may be late or lost."""


def abilities_of(cluster: Cluster) -> Capabilities:
    """Return what a follower could do here. Real engines that are not declared are taken to be stock vLLM."""
    declared = rows.capabilities(cluster)
    return declared if cluster.simulated or declared.engine else Capabilities(engine="vllm")


def is_steered(cluster: Cluster, watch: ClusterState, now: float) -> bool:
    if cluster.simulated:
        return True
    seen = (watch.sources.get(name) for name in steering_sources(cluster))
    return any(source and not source.is_stale(now) for source in seen)


def at_present(cluster: Cluster, watch: ClusterState, now: float) -> EffectivePolicy:
    stored = Policy.model_validate(cluster.policies.latest().policy)
    if not is_steered(cluster, watch, now):
        return unsteered(stored)
    return permitted(stored, abilities_of(cluster), watch.outages(now))


def if_applied(cluster: Cluster, policy: Policy, watch: ClusterState, now: float) -> EffectivePolicy:
    """Return what would come of a policy once something follows it."""
    found = permitted(policy, abilities_of(cluster), watch.outages(now))
    if not is_steered(cluster, watch, now):
        found.assumptions.append("It takes effect only once the gateway places this cluster's requests.")
    return found


def during(
    cluster: Cluster, since: float, until: float, tally: Tally, seconds: int
) -> EffectivePolicy | None:
    """Return what was in force throughout a stretch, or None if that changed. `tally` is the stretch's."""
    start, end = (datetime.fromtimestamp(each, UTC) for each in (since, until))
    revision = cluster.policies.filter(created_at__lt=end).first()
    if revision is None:
        return None
    stored = Policy.model_validate(revision.policy)
    if not cluster.simulated:
        # History from before STEERED was counted shows a gateway only by the reads that it asked for.
        steered_s = tally.get(STEERED, seconds if "prefill.asked_bytes" in tally else 0)
        if not steered_s:
            return unsteered(stored)
        if steered_s < THROUGHOUT * seconds:
            return None
    if revision.number > 1 and revision.created_at >= start:
        return None

    at_start = cluster.plans.filter(created_at__lt=start).values_list("number", flat=True).first()
    plans = cluster.plans.filter(number__gte=at_start or 0, created_at__lt=end)
    followed = list(plans.values_list("plan__switches", "plan__connector"))
    if not followed:  # those plans are no longer kept
        return permitted(stored, abilities_of(cluster))
    switches, connector = followed[0]
    if any((other, bool(had)) != (switches, bool(connector)) for other, had in followed):
        return None
    abilities = abilities_of(cluster)._replace(connector=bool(connector))
    return as_planned(stored, Switches.model_validate(switches, context=MAYBE_NEWER), abilities)
