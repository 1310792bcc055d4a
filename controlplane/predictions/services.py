"""These services turn a cluster's telemetry into scenarios, and rehearse a policy on one."""

import time
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from functools import cache
from threading import Lock

from controlplane.access.actors import Actor
from controlplane.changes import changes
from controlplane.clusters import rows
from controlplane.clusters import services as clusters
from controlplane.clusters.models import Cluster
from controlplane.errors import Busy, Refusal
from controlplane.policies import effective
from controlplane.predictions.schemas import Rehearsal
from controlplane.predictions.steady_history import steady_stretches
from controlplane.telemetry import history
from controlplane.telemetry.state import load_state
from twin.analysis.calibration.steady_stretches import Stretch
from twin.analysis.observation import (
    MIN_REQUESTS,
    Observation,
    TooLittleTraffic,
    observe,
    observe_declared_workload,
    observe_idle,
)
from twin.analysis.observed_drains import nodes_lost_to
from twin.analysis.observed_speeds import slow_nodes
from twin.analysis.prediction import predict
from twin.analysis.silent_agents import Silence
from twin.control.effective_policy import EffectivePolicy
from twin.cost.memory import require_fit
from twin.specs.definition import ClusterDefinition
from twin.specs.policy import Policy
from twin.telemetry.cluster_state import ClusterState

WINDOW_S = 120
"""An observation covers this much time."""
LATE_SAMPLES_S = 5
"""The samples of the last few seconds may not all have arrived, so calibration leaves them out."""
MAX_CALIBRATION_AGE_S = 3 * history.DAY_S
"""History is kept by the minute for this long."""
REHEARSAL_WAIT_S = 20

_rehearsing = Lock()


def observe_now(actor: Actor, name: str, needs_traffic: bool = True) -> Observation:
    """Return the cluster as it is now, as the start of a what-if run. One with a trace needs no traffic."""
    cluster = clusters.get(actor, name)
    state = load_state(cluster)
    try:
        observation = _observe_last_window(cluster, state)
    except TooLittleTraffic:
        if needs_traffic:
            raise
        policy = effective.current(cluster, state, time.time()).policy
        observation = observe_idle(rows.definition(cluster), policy)
    # The adaptive policy uses every capability that an engine can lack, so it finds all of the limits.
    limits = effective.capabilities_of(cluster).permit(Policy(preset="adaptive").switches()).reasons
    return observation.assuming(
        [f"A what-if run simulates any policy as asked, but on these engines {limit}." for limit in limits]
    )


def observe_stretch(
    cluster: Cluster, state: ClusterState, since: float, until: float, in_force: EffectivePolicy
) -> Observation:
    """Return the cluster under the traffic of that stretch, with its unhealthy nodes as they are now."""
    definition = rows.definition(cluster)
    now = time.time()
    silence = Silence(definition, state, cluster.drains(), now)
    drained = nodes_lost_to(cluster.drains(), definition)
    speeds = slow_nodes(definition, state, now) | dict.fromkeys([*silence.lost_nodes, *drained.names])
    reported_until = min(until, state.history_until(now) or until)
    aggregate, span_s = history.total(cluster, since, reported_until, now)
    silence.fill_in(aggregate, since, reported_until)
    try:
        observation = observe(definition, in_force.policy, aggregate, span_s, speeds)
    except TooLittleTraffic as error:
        if not silence.agents:
            raise
        raise TooLittleTraffic(f"{silence.describe()}, and {error}") from None
    return observation.assuming(silence.assumptions() + drained.assumptions + in_force.assumptions)


def for_calibration(actor: Actor, name: str, since: float | None = None) -> list[Observation]:
    """Return the lightest, the median and the heaviest steady stretch, by default of the last hour."""
    cluster = clusters.get(actor, name)
    definition = rows.definition(cluster)
    now = time.time()
    if since is None:
        since = now - history.HOUR_S
    since = max(since, now - MAX_CALIBRATION_AGE_S)

    until = load_state(cluster).history_end(now) - LATE_SAMPLES_S
    stretches = steady_stretches(cluster, definition, since, until, now)

    @cache
    def observed(stretch: Stretch) -> Observation | None:
        return _observe_past(cluster, definition, stretch, now)

    while stretches:
        lightest_median_heaviest = sorted({0, len(stretches) // 2, len(stretches) - 1})
        chosen = [stretches[position] for position in lightest_median_heaviest]
        observations = [observation for observation in map(observed, chosen) if observation]
        if len(observations) == len(chosen):
            return observations
        stretches = [each for each in stretches if each not in chosen or observed(each)]
    raise Refusal(
        f"{name} has had no steady minute of traffic in the last {(now - since) / history.HOUR_S:.2g} h; "
        f"calibration needs one with at least {MIN_REQUESTS} requests, under a single policy, "
        "with every engine that computes prompts reporting"
    )


def rehearse(actor: Actor, name: str, policy: Policy) -> Rehearsal:
    """Predict the cluster's present traffic under its policy and under this one, and change nothing."""
    actor.require("operator")
    cluster = clusters.get(actor, name)
    require_fit(rows.definition_without_topology(cluster), policy.switches())
    stored = rows.stored_policy(cluster)
    state = load_state(cluster)
    now = time.time()
    proposed = effective.if_applied(cluster, policy, state, now)
    observation = _observe_last_window(cluster, state)
    changed = observation.scenario.model_copy(update={"policy": proposed.policy})
    with _one_rehearsal_at_a_time():
        before = predict(observation.scenario, quickly=True)
        after = predict(changed, quickly=True)
    assumptions = observation.assumptions + [f"After the change: {each}" for each in proposed.assumptions]
    if after.factor > 1:
        assumptions.append(
            f"The twin ran a copy with 1/{after.factor} of the nodes, the storage and the agents, "
            "and multiplied its request rate back."
        )
    return Rehearsal(
        changes=changes(stored.model_dump(), policy.model_dump()),
        limits=effective.capabilities_of(cluster).permit(policy.switches(), state.outages(now)).reasons,
        before=before.steady_state,
        after=after.steady_state,
        measured=observation.measured,
        assumptions=assumptions,
    )


@contextmanager
def _one_rehearsal_at_a_time() -> Iterator[None]:
    """Wait for this process's other rehearsals, since each takes the web process a second or two."""
    if not _rehearsing.acquire(timeout=REHEARSAL_WAIT_S):
        raise Busy("other rehearsals are under way; try again")
    try:
        yield
    finally:
        _rehearsing.release()


def _observe_last_window(cluster: Cluster, state: ClusterState) -> Observation:
    """Return the last two minutes, or the two before an agent fell silent, or the declared workload."""
    now = time.time()
    definition = rows.definition(cluster)
    in_force = effective.current(cluster, state, now)
    try:
        return observe_stretch(cluster, state, state.history_end(now) - WINDOW_S, now, in_force)
    except TooLittleTraffic:
        silence = Silence(definition, state, cluster.drains(), now)
        last_seen_at = silence.engines_unseen_since
        if last_seen_at is not None and state.live_sources(now):
            with suppress(TooLittleTraffic):
                earlier = observe_stretch(cluster, state, last_seen_at - WINDOW_S, last_seen_at, in_force)
                return earlier.assuming([silence.assumption_of_earlier_traffic()])
        if not definition.traffic:
            raise
        return observe_declared_workload(definition, in_force.policy).assuming(in_force.assumptions)


def _observe_past(
    cluster: Cluster, definition: ClusterDefinition, stretch: Stretch, now: float
) -> Observation | None:
    """Return the stretch as a scenario, or None if its policy is not known or its tokens were not counted."""
    aggregate, span_s = history.total(cluster, stretch.start, stretch.end, now)
    in_force = effective.during(cluster, stretch.start, stretch.end, aggregate, span_s)
    if in_force is None:
        return None
    try:
        return observe(definition, in_force.policy, aggregate, span_s).assuming(in_force.assumptions)
    except TooLittleTraffic:
        return None
