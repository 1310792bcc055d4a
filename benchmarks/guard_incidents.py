"""Seeded incidents in which a policy is changed, each simulated with and without that change."""

import random
from typing import Any, NamedTuple

from twin.analysis.observed_faults import NodeSpeeds
from twin.analysis.observed_speeds import slow_nodes
from twin.control.declaration import declaration_of
from twin.control.guards.outcomes import OVERTIME_S
from twin.control.guards.readings import BASELINE_S, Step
from twin.control.replan import PlanInputs, replan
from twin.simulator.live import LiveTwin
from twin.simulator.sampling import Sampler
from twin.specs.definition import ClusterDefinition
from twin.specs.fault import Fault
from twin.specs.policy import Policy
from twin.telemetry.aggregates import ClusterAggregate
from twin.telemetry.cluster_state import ClusterState

STEP_S = 5
WARM_UP_S = 90
GUARD_S = 120
"""The policy changes at time 0, and the recording covers a guard of this length with its overtime."""
DEFECT_SLOWDOWN = 8
"""A defect slows every engine by this factor from the change on. The twin knows nothing of it."""

_POOL = {"nodes": 2, "hardware": {"preset": "hgx-h200", "buffer_gb": 320}, "tp": 8}
_STOCK: dict[str, Any] = {"preset": "stock"}


class Family(NamedTuple):
    cluster: dict[str, Any]
    agents: tuple[int, int]
    """The load is drawn from this range, which runs from light to more than the best policy can serve."""
    policies: list[dict[str, Any]]
    events: list[str]


_STOCK_POLICIES = [
    _STOCK,
    _STOCK | {"placement": "scored"},
    _STOCK | {"placement": "random"},
    _STOCK | {"batch_tokens": 4096},
    _STOCK | {"batch_sequences": 4},
]
_WITH_STORE = Family(
    {"prefill": _POOL, "decode": _POOL},
    (80, 380),
    [
        {"preset": "dualpath"},
        {"preset": "prefill-only"},
        {"preset": "adaptive"},
        {"preset": "basic"},
        {"preset": "dualpath", "alpha_s": 4},
    ],
    ["load", "burst", "node", "flush", "nic", "store"],
)
_EVENTS_WITHOUT_STORE = ["load", "burst", "node", "flush"]
FAMILIES = {
    "with a store": _WITH_STORE,
    "disaggregated": Family(
        {"prefill": _POOL | {"nodes": 3}, "decode": _POOL, "storage": "none"},
        (60, 300),
        _STOCK_POLICIES,
        _EVENTS_WITHOUT_STORE,
    ),
    "colocated": Family(
        {"colocated": _POOL | {"nodes": 3}, "storage": "none"},
        (60, 300),
        _STOCK_POLICIES,
        _EVENTS_WITHOUT_STORE,
    ),
}


class Incident(NamedTuple):
    seed: int
    family: str
    agents: int
    old: Policy
    new: Policy
    has_defect: bool
    event: str | None
    """The event is a kind of fault, a jump in load, or the switch to `old` from the family's first policy."""
    event_at_s: int
    severity: float

    def definition(self, agents: int | None = None) -> ClusterDefinition:
        return ClusterDefinition.model_validate(
            {
                "name": "c",
                "simulated": True,
                "cluster": {"model": "qwen2.5-32b", **FAMILIES[self.family].cluster},
                "workload": {"preset": "agent-64k", "agents": agents or self.agents, "tool_s": 10},
            }
        )

    @property
    def setting(self) -> str:
        if self.event is None:
            return "no event"
        return "an event before the change" if self.event_at_s < 0 else "an event during the watch"


class Recording(NamedTuple):
    steps: list[Step]
    speeds: dict[float, NodeSpeeds]
    """These nodes were seen to be slow or lost at the end of each step."""

    def steps_between(self, since: float, until: float) -> list[Step]:
        return [step for step in self.steps if since <= step.since and step.until <= until]


def draw(seed: int) -> Incident:
    rng = random.Random(seed)
    name = rng.choice(["with a store", *FAMILIES])
    family = FAMILIES[name]
    old, new = rng.sample(family.policies, 2)
    event = None
    event_at_s = 0
    match rng.choice(["none", "before", "during"]):
        case "before":
            event = rng.choice([*family.events, "policy", "policy"])
            event_at_s = rng.randrange(-55, 0, STEP_S)
        case "during":
            event = rng.choice(family.events)
            event_at_s = rng.randrange(0, 75, STEP_S)
    return Incident(
        seed=seed,
        family=name,
        agents=rng.randint(*family.agents),
        old=Policy.model_validate(old),
        new=Policy.model_validate(new),
        has_defect=rng.random() < 0.1,
        event=event,
        event_at_s=event_at_s,
        severity=rng.random(),
    )


def record(incident: Incident, is_changed: bool) -> Recording:
    """Simulate the incident with the control plane's own planning, and return its telemetry."""
    definition = incident.definition()
    assert definition.cluster
    assert definition.workload
    policy = incident.old
    if incident.event == "policy":
        policy = Policy.model_validate(FAMILIES[incident.family].policies[0])
    state = ClusterState().declared_as(declaration_of(definition))
    plan = replan(PlanInputs(definition.cluster, policy.switches(), 1), state, -BASELINE_S, None)
    assert plan
    twin = LiveTwin(definition.cluster, definition.topology(), plan, definition.workload, incident.seed)
    sampler = Sampler(twin, "boot")
    sampler.advance(WARM_UP_S, 1, 0)

    recording = Recording([], {})
    for now in range(-BASELINE_S, GUARD_S + OVERTIME_S, STEP_S):
        if now == incident.event_at_s and incident.event == "policy":
            policy = incident.old
        elif now == incident.event_at_s and incident.event:
            _begin_event(incident, twin)
        if now == 0 and is_changed:
            policy = incident.new
            if incident.has_defect:
                for instance in twin.instances.values():
                    instance.slowdown = DEFECT_SLOWDOWN
        if new_plan := replan(PlanInputs(definition.cluster, policy.switches(), 1), state, now, plan):
            plan = new_plan
            twin.follow(plan)

        end = now + STEP_S
        aggregate = ClusterAggregate()
        aggregate.merge(state.add("twin", sampler.advance(STEP_S, 1, 0), end), weight=STEP_S)
        state.forget(end)
        lost = [name for name, node in state.nodes.items() if node.is_stale(end)]
        recording.steps.append(Step(now, end, STEP_S, aggregate))
        recording.speeds[end] = slow_nodes(definition, state, end) | dict.fromkeys(lost)
    return recording


def _begin_event(incident: Incident, twin: LiveTwin) -> None:
    severity = incident.severity
    if incident.event == "load":
        workload = incident.definition(round(incident.agents * (1.5 + severity))).workload
        assert workload
        twin.resize(workload)
        return
    node = "colocated-0" if incident.family == "colocated" else "prefill-0"
    keys_by_kind: dict[str | None, dict[str, Any]] = {
        "burst": {"agents": round(incident.agents * (0.5 + severity))},
        "node": {"node": node},
        "flush": {},
        "nic": {"node": node, "speed": 0.5 - 0.4 * severity},
        "store": {"speed": 0.1 - 0.07 * severity},
    }
    twin.faults.begin(0, Fault.model_validate({"kind": incident.event, **keys_by_kind[incident.event]}))
