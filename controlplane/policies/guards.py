"""A guarded change is watched for a while, and rolled back if the SLO worsens."""

import time
from typing import Any

from django.db import transaction

from controlplane.access import audit
from controlplane.access.actors import Actor
from controlplane.clusters import services as clusters
from controlplane.clusters.models import Cluster
from controlplane.errors import Refusal
from controlplane.policies import services as policies
from controlplane.policies.models import Guard, Revision
from controlplane.telemetry import history
from twin.control.guards import SloMetrics, standing_of, worsening
from twin.specs.policy import Policy
from twin.specs.workload import Slo
from twin.telemetry.cluster_state import EVIDENCE_S, ClusterState
from twin.telemetry.figures import figures_of

SHORTEST_S, LONGEST_S = 15, 86400
BASELINE_S = 60
GUARD = Actor("guard", "operator")


@transaction.atomic
def change(actor: Actor, name: str, policy: Policy, seen: int | None, watch_s: float) -> Revision:
    if not SHORTEST_S <= watch_s <= LONGEST_S:
        raise Refusal(f"a guard watches for {SHORTEST_S} to {LONGEST_S:,} seconds")
    cluster, now = clusters.lock(actor, name), time.time()
    figures = figures_of(*history.total(cluster, now - BASELINE_S, now, now))
    baseline = standing_of(figures, Slo.model_validate(cluster.slo))
    if baseline.ttft_s is None and baseline.tpot_s is None:
        raise Refusal(
            f"{name} has reported no latency in the last minute, so a guard has nothing to compare with"
        )
    revision = policies.change(actor, name, policy, seen)
    Guard.objects.create(revision=revision, baseline=baseline.model_dump(), since=now, until=now + watch_s)
    return revision


def review(cluster: Cluster, watch: ClusterState, now: float) -> None:
    for guard in Guard.objects.filter(revision__cluster=cluster, outcome="").select_related("revision"):
        slo, why = Slo.model_validate(cluster.slo), None
        if (watch.complete_until(now) or 0) >= guard.since + EVIDENCE_S:
            standing = standing_of(watch.figures(now, EVIDENCE_S), slo)
            why = worsening(SloMetrics(**guard.baseline), standing, slo)
            if not guard.judged and (standing.ttft_s or standing.tpot_s):
                guard.judged = True
                guard.save(update_fields=["judged"])
        if why or now >= guard.until or cluster.policies.latest() != guard.revision:
            _end(cluster.name, guard, why)


@transaction.atomic
def _end(name: str, guard: Guard, why: str | None) -> None:
    number = guard.revision.number
    replaced = clusters.lock(GUARD, name).policies.latest().number != number
    outcome = "superseded" if replaced else "rolled back" if why else "kept" if guard.judged else "unverified"
    reason = {
        "superseded": "another change came first",
        "rolled back": f"revision {number} made it worse: {why}",
        "kept": f"the SLO did not worsen under revision {number}",
        "unverified": f"no latency was reported under revision {number}, which stays",
    }[outcome]
    if not Guard.objects.filter(pk=guard.pk, outcome="").update(outcome=outcome, reason=reason):
        return
    if outcome == "rolled back":
        policies.roll_back(GUARD, name, number - 1, reason=reason)
    else:
        audit.record(
            GUARD, "policy.guard", name, after={"revision": number, "outcome": outcome}, reason=reason
        )


def describe(revision: Revision) -> dict[str, Any] | None:
    guard = getattr(revision, "guard", None)
    return guard and {"until": guard.until, "outcome": guard.outcome or "watching", "reason": guard.reason}
