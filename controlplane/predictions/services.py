"""Turning a cluster's telemetry into scenarios, and rehearsing a policy on one."""

import time
from itertools import pairwise
from threading import Lock
from typing import Any

from controlplane.access.actors import Actor
from controlplane.changes import changes
from controlplane.clusters import rows
from controlplane.clusters import services as clusters
from controlplane.clusters.models import Cluster
from controlplane.errors import Busy, Refusal
from controlplane.policies import effective
from controlplane.telemetry import history
from controlplane.telemetry.present import watch_of
from twin.analysis.observation import Observation, TooQuiet, as_declared, observe, predict
from twin.control.effective_policy import EffectivePolicy
from twin.cost.memory import require_fit
from twin.specs.definition import ClusterDefinition
from twin.specs.policy import Policy
from twin.telemetry.bandwidth import HYSTERESIS
from twin.telemetry.cluster_state import ClusterState

WINDOW_S = 120
_rehearsing = Lock()


def present(actor: Actor, name: str) -> Observation:
    """Return the cluster as it is now, as the start of a what-if run."""
    cluster = clusters.get(actor, name)
    observation = _present(cluster, watch_of(cluster))
    # Between them, adaptive's switches need all that an engine can lack.
    lacking = effective.abilities_of(cluster).permit(Policy(preset="adaptive").switches()).reasons
    notes = [f"A what-if run simulates any policy as asked, but on these engines {each}." for each in lacking]
    return _assuming(observation, notes)


def _present(cluster: Cluster, watch: ClusterState) -> Observation:
    """The last two minutes. With too little traffic in them, the workload that the cluster declares."""
    now = time.time()
    in_force = effective.at_present(cluster, watch, now)
    try:
        return observed(cluster, watch, now - WINDOW_S, now, in_force)
    except TooQuiet:
        if not cluster.workload:
            raise
        return _assuming(as_declared(_definition(cluster), in_force.policy), in_force.assumptions)


def observed(
    cluster: Cluster, watch: ClusterState, since: float, until: float, in_force: EffectivePolicy
) -> Observation:
    """Return that stretch, with the cluster's unhealthy nodes as they are now."""
    definition, now = _definition(cluster), time.time()
    efficiency = definition.cluster.calibration.storage_efficiency if definition.cluster else 1
    lines = {node.name: node.storage_bytes_per_s for node in definition.nodes}
    speeds: dict[str, float | None] = {}
    for name, node in watch.nodes.items():
        if node.is_stale(now) and watch.complete_until(now):
            speeds[name] = None
        elif node.storage_bytes_per_s is not None and lines.get(name):
            speed = (
                node.bandwidth.usable(node.storage_bytes_per_s, efficiency, None) / efficiency / lines[name]
            )
            speeds |= {name: speed} if speed < 1 / HYSTERESIS else {}
    tally, span_s = history.total(cluster, since, min(until, watch.complete_until(now) or until), now)
    speeds |= dict.fromkeys(cluster.drained)
    return _assuming(observe(definition, in_force.policy, tally, span_s, speeds), in_force.assumptions)


def for_calibration(actor: Actor, name: str, since: float | None = None) -> list[Observation]:
    """The lightest, middle and heaviest of the steady stretches since then, or in the last hour."""
    cluster, now = clusters.get(actor, name), time.time()
    definition = _definition(cluster)
    end = now - 5
    since = max(now - 3 * history.DAY_S, now - history.HOUR_S if since is None else since)
    stretches = []
    for until in range(int(end), int(since) + WINDOW_S // 2, -max(WINDOW_S, int((end - since) / 60))):
        start = max(since, until - WINDOW_S)
        halves = [
            history.total(cluster, *span, now) for span in pairwise([start, (start + until) / 2, until])
        ]
        rates = [tally.get("prefill.requests", 0) / seconds for tally, seconds in halves if seconds]
        steady = len(rates) == 2 and 0 < max(rates) <= HYSTERESIS * min(rates)
        tally, seconds = history.total(cluster, start, until, now)
        whole = round(tally.get("prefill.engines", 0) / (seconds or 1), 1) >= sum(
            i.dp for i in definition.instances if i.role == "prefill"
        )
        if steady and whole and (in_force := effective.during(cluster, start, until, tally, seconds)):
            try:
                observation = observe(definition, in_force.policy, tally, seconds)
            except TooQuiet:
                continue
            stretches.append(_assuming(observation, in_force.assumptions))
    if not stretches:
        raise Refusal(
            f"{name} has had no steady minute of traffic, under one policy and with every prefill engine "
            "reporting, in that time"
        )
    stretches.sort(key=lambda each: each.measured.requests_per_s or 0)
    return [stretches[at] for at in sorted({0, len(stretches) // 2, len(stretches) - 1})]


def rehearse(actor: Actor, name: str, policy: Policy) -> dict[str, Any]:
    """Changes nothing. It takes this process a second or two, so there is one at a time."""
    actor.require("operator")
    cluster = clusters.get(actor, name)
    require_fit(ClusterDefinition.model_validate(rows.summary(cluster)), policy.switches())
    stored = Policy.model_validate(cluster.policies.latest().policy)
    watch, now = watch_of(cluster), time.time()
    proposed = effective.if_applied(cluster, policy, watch, now)
    observation = _present(cluster, watch)
    scenario = observation.scenario
    if not _rehearsing.acquire(timeout=20):
        raise Busy("other rehearsals are under way; try again")
    try:
        before, after = (
            predict(each)[1] for each in (scenario, scenario.model_copy(update={"policy": proposed.policy}))
        )
    finally:
        _rehearsing.release()
    return {
        "dry_run": True,
        "basis": "simulated",
        "changes": changes(stored.model_dump(), policy.model_dump()),
        "limits": effective.abilities_of(cluster).permit(policy.switches(), watch.outages(now)).reasons,
        "before": before,
        "after": after,
        "measured": observation.measured.model_dump(),
        "assumptions": observation.assumptions + [f"After: {each}" for each in proposed.assumptions],
    }


def _assuming(observation: Observation, more: list[str]) -> Observation:
    return observation.model_copy(update={"assumptions": observation.assumptions + more})


def _definition(cluster: Cluster) -> ClusterDefinition:
    return ClusterDefinition.model_validate(rows.document(cluster))
