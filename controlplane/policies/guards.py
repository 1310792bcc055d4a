"""A guarded change of policy is watched for a while, and rolled back if it makes the cluster worse."""

import time
from functools import partial

from django.db import transaction

from controlplane.access import audit
from controlplane.access.actors import Actor
from controlplane.clusters import services as clusters
from controlplane.clusters.models import Cluster
from controlplane.errors import Refusal
from controlplane.policies import services as policies
from controlplane.policies.guard_history import steps_between
from controlplane.policies.models import Guard, Revision
from controlplane.telemetry import history
from controlplane.telemetry.declared import declaration
from controlplane.telemetry.state import load_state
from twin.control.guards import SloMetrics
from twin.control.guards.findings import Forecast, Verdict
from twin.control.guards.outcomes import OVERTIME_S, Ending, rollback
from twin.control.guards.readings import BASELINE_S
from twin.control.guards.trend import Trend
from twin.control.guards.watch import Watch
from twin.errors import InputError
from twin.specs.policy import Policy
from twin.telemetry.cluster_state import ClusterState

MIN_GUARD_S = 15
MAX_GUARD_S = history.DAY_S
MIN_REVIEW_INTERVAL_S = 4
"""A review reads two minutes of history, which is too much to do at every tick."""
OUTAGE_S = 30
"""The server has been down if a guard has had no review for this long."""
GUARD = Actor("guard", "operator")
SUPERSEDED = Ending("superseded", "the policy was changed again before the guard ended")


@transaction.atomic
def change(actor: Actor, name: str, policy: Policy, seen: int | None, guard_s: float) -> Revision:
    """Change the policy, and guard the change for `guard_s`. The caller last saw the revision `seen`.

    If the policy is already this one, there is nothing to guard, and any guard that it has goes on.
    """
    if not MIN_GUARD_S <= guard_s <= MAX_GUARD_S:
        raise Refusal(f"a guard watches for {MIN_GUARD_S} to {MAX_GUARD_S:,} seconds")
    cluster = clusters.lock(actor, name)
    old = cluster.policies.latest()
    revision = policies.change(actor, name, policy, seen)
    if revision == old:
        return old
    now = time.time()
    # The last seconds may lack some agents' samples, which would look like a fall in the request rate.
    reported_until = min(now, load_state(cluster).history_until(now) or now)
    trend = Trend.of(
        steps_between(cluster, reported_until - BASELINE_S, reported_until), declaration(cluster)
    )
    if trend is None:  # The transaction takes the change back.
        raise Refusal(
            f"{name} has reported no latency in the last minute, so a guard has nothing to compare with"
        )
    Guard.objects.create(
        revision=revision,
        baseline=trend.last.metrics.model_dump(),
        trend=trend.model_dump(),
        since=now,
        until=now + guard_s,
    )
    return revision


def behind(in_force: Revision) -> Guard | None:
    """Return the guard of the revision in force, or the guard whose rollback made that revision."""
    if guard := Guard.objects.filter(revision=in_force).first():
        return guard
    if in_force.author != GUARD.name:
        return None
    previous = Guard.objects.filter(
        revision__cluster=in_force.cluster_id, revision__number=in_force.number - 1
    )
    return previous.filter(outcome="rolled back").first()


def watch_of(cluster: Cluster, guard: Guard) -> Watch:
    if guard.trend is None:  # An earlier release stored only the mean of the minute before the change.
        baseline = SloMetrics.model_validate(guard.baseline)
        trend = Trend.level_at(baseline, guard.since - BASELINE_S, guard.since)
    else:
        trend = Trend.model_validate(guard.trend)
    steps = partial(steps_between, cluster)
    return Watch(guard.revision.number, guard.since, guard.until, trend, declaration(cluster), steps)


def review(cluster: Cluster, state: ClusterState, now: float) -> None:
    """End each open guard whose change has done harm, is superseded, or has been watched long enough."""
    for guard in Guard.objects.filter(revision__cluster=cluster, outcome="").select_related("revision"):
        if cluster.policies.latest() != guard.revision:
            _end(cluster.name, guard, SUPERSEDED, now)
        elif now >= (guard.reviewed_at or guard.since) + MIN_REVIEW_INTERVAL_S:
            ending = _judge(guard, watch_of(cluster, guard), _reported_until(state, now), now)
            if ending:
                _end(cluster.name, guard, ending, now)


def _reported_until(state: ClusterState, now: float) -> float:
    """Return where the telemetry ends. No agent is live while all are silent, or sending their spools."""
    newest_at = max((source.at for source in state.sources.values()), default=now)
    return min(now, state.history_until(now) or newest_at)


def _judge(guard: Guard, watch: Watch, reported_until: float, now: float) -> Ending | None:
    """Note on the guard what it finds, and return how it ends, if it does."""
    forecast = Forecast.model_validate(guard.forecast) if guard.forecast else None
    missed = watch.missed_regression(guard.judged_until or guard.since, reported_until, forecast)
    finding = missed or watch.finding(reported_until, forecast)
    overtime_until = _overtime_until(guard, now)

    ending = None
    if finding.verdict is Verdict.WORSE:
        ending = rollback(watch.revision, finding)
    elif overtime_until is not None:
        ending = watch.conclude(finding, reported_until, can_wait=now < overtime_until)
    Guard.objects.filter(pk=guard.pk, outcome="").update(
        finding=finding.text,
        wants_forecast=finding.misses_slo,
        reviewed_at=now,
        judged_until=max(guard.since, reported_until),
        overtime_until=guard.overtime_until if ending else overtime_until,
    )
    return ending


def _overtime_until(guard: Guard, now: float) -> float | None:
    """Return how long the guard may wait for a firm finding, or None while its own time is not up.

    The overtime starts afresh after an outage, since the agents need time to deliver what they have spooled.
    """
    if now < guard.until:
        return None
    if guard.overtime_until is None or now > (guard.reviewed_at or guard.since) + OUTAGE_S:
        return now + OVERTIME_S
    return guard.overtime_until


@transaction.atomic
def _end(name: str, guard: Guard, ending: Ending, now: float) -> None:
    number = guard.revision.number
    cluster = clusters.lock(GUARD, name)
    still_open = Guard.objects.filter(pk=guard.pk, outcome="")
    if not still_open.exists():  # Another tick has ended it.
        return
    if cluster.policies.latest() != guard.revision:
        ending = SUPERSEDED
    if ending.outcome == "rolled back":
        try:
            policies.roll_back(GUARD, name, number - 1, reason=ending.reason)
        except InputError as error:
            ending = Ending("unverified", f"{ending.reason}; it stays in force, since {error}")
    still_open.update(outcome=ending.outcome, reason=ending.reason, reviewed_at=now)
    if ending.outcome != "rolled back":
        after = {"revision": number, "outcome": ending.outcome}
        audit.record(GUARD, "policy.guard", name, after=after, reason=ending.reason, revision=number)
