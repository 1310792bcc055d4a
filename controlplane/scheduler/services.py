"""Making and reading plans."""

import time
from typing import Any

from django.db import transaction

from controlplane.access.actors import Actor
from controlplane.alerts import services as alerts
from controlplane.clusters import rows
from controlplane.clusters import services as clusters
from controlplane.clusters.models import Cluster
from controlplane.errors import NotFound
from controlplane.policies import guards
from controlplane.scaling import services as scaling
from controlplane.scheduler.models import StoredPlan
from controlplane.telemetry.present import fold, watch_of
from controlplane.telemetry.services import live_followers
from twin.control.placement_preview import where
from twin.control.replan import PlanInputs, replan
from twin.schema import MAYBE_NEWER
from twin.specs import cluster as specs
from twin.specs.definition import ClusterDefinition
from twin.specs.plan import Plan
from twin.specs.policy import Policy
from twin.telemetry.cluster_state import ClusterState

PLANS_KEPT = 1000


def tick(cluster: Cluster) -> None:
    now = time.time()
    with transaction.atomic():
        watch = fold(cluster, now)
        cluster.refresh_from_db()  # it may have changed while the fold waited for its lock
        alerts.review(cluster, watch, now)
        if cluster.serving:
            _replan(cluster, watch, now)
    # These may change the cluster, whose lock is never taken while the present's is held.
    guards.review(cluster, watch, now)
    if cluster.serving:
        scaling.review(cluster, watch, now)


def _replan(cluster: Cluster, watch: ClusterState, now: float) -> None:
    revision, stored = cluster.policies.latest(), cluster.plans.first()
    old = Plan.model_validate(stored.plan) if stored else None
    switches = Policy.model_validate(revision.policy).switches()
    orders = PlanInputs(
        specs.ClusterSpec.model_validate(cluster.serving),
        switches,
        revision.number,
        tuple(cluster.drained),
        rows.capabilities(cluster),
    )
    if plan := replan(orders, watch, now, old):
        StoredPlan.objects.create(cluster=cluster, number=plan.number, plan=plan.model_dump(mode="json"))
        cluster.plans.filter(number__lte=plan.number - PLANS_KEPT).delete()


def plan_in_force(actor: Actor, name: str) -> dict[str, Any]:
    cluster = clusters.get(actor, name, agents_too=True)
    if (stored := cluster.plans.first()) is None:
        cause = (
            "the scheduler has not ticked yet" if cluster.serving else "its model and sides are not declared"
        )
        raise NotFound(f"{name} has no plan: {cause}")
    return {**stored.plan, "created_at": stored.created_at, "followers": live_followers(cluster)}


def placement(actor: Actor, name: str, input_tokens: int, hit_tokens: int) -> dict[str, Any]:
    cluster, stored = clusters.get(actor, name), plan_in_force(actor, name)
    plan, definition = (
        Plan.model_validate(stored, context=MAYBE_NEWER),
        ClusterDefinition.model_validate(rows.document(cluster)),
    )
    status = watch_of(cluster).status(time.time())
    return {"basis": "estimated"} | where(definition, plan, status, input_tokens, hit_tokens).model_dump()
