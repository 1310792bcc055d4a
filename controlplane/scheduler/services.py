"""The scheduler's services make and read plans."""

import time

from controlplane.access.actors import Actor
from controlplane.clusters import rows
from controlplane.clusters import services as clusters
from controlplane.clusters.models import Cluster
from controlplane.errors import NotFound
from controlplane.scheduler.models import StoredPlan
from controlplane.scheduler.schemas import EstimatedPlacement, PlanInForce
from controlplane.telemetry.services import live_followers
from controlplane.telemetry.state import load_state
from twin.control.placement_preview import preview_placement
from twin.control.replan import PlanInputs, replan
from twin.scheduling.capabilities import Capabilities
from twin.schema import MAYBE_NEWER
from twin.specs.cluster import ClusterSpec
from twin.specs.plan import Plan
from twin.specs.policy import Policy
from twin.telemetry.cluster_state import ClusterState

PLANS_KEPT = 1000


def review(cluster: Cluster, state: ClusterState, now: float) -> None:
    """Store a new plan if one is needed. The tick calls this for a declared cluster, in its transaction."""
    revision = cluster.policies.latest()
    instances = rows.instances(cluster)
    drains = cluster.drains()
    inputs = PlanInputs(
        cluster=ClusterSpec.model_validate(cluster.serving),
        switches=Policy.model_validate(revision.policy).switches(),
        policy_revision=revision.number,
        drains=drains,
        idle_nodes=frozenset(drains.idle_nodes(instances)),
        capabilities=Capabilities.of(instances),
    )
    stored = cluster.plans.first()
    old = Plan.model_validate(stored.plan) if stored else None
    if plan := replan(inputs, state, now, old):
        StoredPlan.objects.create(cluster=cluster, number=plan.number, plan=plan.model_dump(mode="json"))
        cluster.plans.filter(number__lte=plan.number - PLANS_KEPT).delete()


def plan_in_force(actor: Actor, name: str) -> PlanInForce:
    cluster = clusters.get(actor, name, agents_too=True)
    stored = _latest_plan(cluster)
    return PlanInForce(
        **dict(_parse(stored)), created_at=stored.created_at, followers=live_followers(cluster)
    )


def placement(actor: Actor, name: str, input_tokens: int, hit_tokens: int) -> EstimatedPlacement:
    """Return where a request would go now, under the plan in force."""
    cluster = clusters.get(actor, name)
    plan = _parse(_latest_plan(cluster))
    definition = rows.definition(cluster)
    status = load_state(cluster).status(time.time())
    preview = preview_placement(definition, plan, status, input_tokens, hit_tokens)
    return EstimatedPlacement(**dict(preview), basis="estimated")


def _latest_plan(cluster: Cluster) -> StoredPlan:
    stored = cluster.plans.first()
    if stored is None:
        cause = (
            "the scheduler has not ticked yet" if cluster.serving else "its model and pools are not declared"
        )
        raise NotFound(f"{cluster.name} has no plan: {cause}")
    return stored


def _parse(stored: StoredPlan) -> Plan:
    return Plan.model_validate(stored.plan, context=MAYBE_NEWER)
