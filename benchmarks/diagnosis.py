"""Injects each kind of fault into live twins, and checks every second's diagnosis against the truth.

The diagnosis sees only the samples that a real fleet's agents would send. The twins run in simulated time,
and follow the plans that the control plane would make.
"""

import argparse
from collections import Counter, defaultdict
from collections.abc import Iterator
from random import Random
from statistics import median
from typing import Any, NamedTuple

from benchmarks.common import markdown_table
from controlplane.demo_clusters import DEMOS
from twin.control.declaration import declaration_of
from twin.control.replan import PlanInputs, replan
from twin.simulator.live import WARM_UP_S, LiveTwin
from twin.simulator.sampling import Sampler
from twin.specs.definition import ClusterDefinition
from twin.specs.fault import Fault
from twin.specs.policy import Policy
from twin.telemetry.cluster_state import ClusterState
from twin.telemetry.diagnosis import Cause, Diagnosis
from twin.units import UNKNOWN

CALM_S = 30
FAULT_S = 45
AFTER_S = 30
CAUSE_BY_KIND: dict[str, Cause] = {
    "node": "node_lost",
    "nic": "degraded_link",
    "store": "store",
    "flush": "hit_rate",
    "burst": "load_jump",
}
CLAIMS_NOTHING: tuple[Cause, ...] = ("none", "unknown", "recovering")
"""These causes blame nothing new, and advise no change."""

CLUSTERS: dict[str, dict[str, Any]] = {
    **DEMOS,
    "colocated": {
        "preset": "h200-colocated",
        "cluster": {"colocated": {"nodes": 4}},
        "workload": {"agents": 300, "tool_s": 10},
    },
}
POLICIES = {
    "demo": ("dualpath", "adaptive", "prefill-only"),
    "gb200": ("dualpath", "adaptive", "prefill-only"),
}


class WatchedTwin:
    """A live twin that reports to a cluster's state, and follows the plans that are made from it."""

    def __init__(self, definition: ClusterDefinition, policy: Policy, seed: int = 0) -> None:
        assert definition.cluster
        assert definition.workload
        self.now = 0
        self.state = ClusterState().declared_as(declaration_of(definition))
        self.inputs = PlanInputs(definition.cluster, policy.switches(), policy_revision=1)
        self._plan = replan(self.inputs, self.state, self.now, None)
        assert self._plan
        self.twin = LiveTwin(definition.cluster, definition.topology(), self._plan, definition.workload, seed)
        self._sampler = Sampler(self.twin, "boot")
        self._sampler.advance(WARM_UP_S, sequence=1, taken_at=0)

    def run(self, seconds: int) -> list[Diagnosis]:
        """Return the diagnosis at the end of each second."""
        return [self._step() for _ in range(seconds)]

    def _step(self) -> Diagnosis:
        self.now += 1
        self.state.add("twin", self._sampler.advance(1, self.now, self.now), self.now)
        self.state.advance(self.now)
        if plan := replan(self.inputs, self.state, self.now, self._plan):
            self._plan = plan
            self.twin.follow(plan)
        return self.state.diagnosis(self.now)


class Trial(NamedTuple):
    fault: Fault
    before: list[Diagnosis]
    during: list[Diagnosis]
    after: list[Diagnosis]

    def names_the_fault(self, diagnosis: Diagnosis) -> bool:
        names_the_node = self.fault.node is None or self.fault.node in diagnosis.subjects
        return diagnosis.cause == CAUSE_BY_KIND[self.fault.kind] and names_the_node

    @property
    def named_after_s(self) -> int | None:
        return next((at for at, each in enumerate(self.during, 1) if self.names_the_fault(each)), None)

    @property
    def changed_nothing(self) -> bool:
        """The fault brought no limit, and no doubt, that the cluster did not have before."""
        return {each.cause for each in self.during} <= {"none", *(each.cause for each in self.before)}

    @property
    def wrong_causes(self) -> list[Cause]:
        """The list has a cause for each second that blames something else, which did not hold before."""
        true_causes = {*CLAIMS_NOTHING, *(each.cause for each in self.before)}
        return [
            each.cause
            for each in self.during + self.after
            if each.cause not in true_causes and not self.names_the_fault(each)
        ]


def inject(watched: WatchedTwin, fault: Fault) -> Trial:
    before = watched.run(CALM_S)
    watched.twin.faults.begin(0, fault)
    during = watched.run(FAULT_S)
    watched.twin.faults.end(0)
    return Trial(fault, before, during, watched.run(AFTER_S))


def random_faults(definition: ClusterDefinition, random: Random) -> Iterator[Fault]:
    """Yield one fault of each kind that the cluster can have."""
    assert definition.cluster
    assert definition.workload
    nodes = [node.name for node in definition.topology().nodes]
    yield Fault(kind="node", node=random.choice(nodes))
    yield Fault(kind="flush")
    yield Fault(kind="burst", agents=round(definition.workload.agents * random.uniform(0.2, 1)))
    if definition.cluster.store:
        yield Fault(kind="nic", node=random.choice(nodes), speed=random.choice([0, 0.1, 0.25, 0.5]))
        yield Fault(kind="store", speed=random.choice([0.05, 0.1, 0.25]))


def trials_of(seed: int) -> Iterator[tuple[str, Trial]]:
    """Yield the trials of one seed, which chooses each cluster's policy, load and faults."""
    random = Random(seed)
    for name, document in CLUSTERS.items():
        preset = random.choice(POLICIES.get(name, ["stock"]))
        agents = round(document["workload"]["agents"] * random.uniform(0.6, 1.1))
        load = {"workload": document["workload"] | {"agents": agents}}
        definition = ClusterDefinition.model_validate({"name": name, "simulated": True} | document | load)
        for fault in random_faults(definition, random):
            trial = inject(WatchedTwin(definition, Policy(preset=preset), seed), fault)
            yield f"seed {seed}, {name} under {preset} with {agents} agents", trial


def describe_miss(trial: Trial) -> str:
    outcome = f"named after {trial.named_after_s} s" if trial.named_after_s else "never named"
    return f"{trial.fault}: {outcome}; seconds with a wrong cause: {dict(Counter(trial.wrong_causes))}"


def summarise(kind: str, trials: list[Trial]) -> dict[str, object]:
    """Return the cells of one kind's row, by their headings."""
    delays_s = [trial.named_after_s for trial in trials if trial.named_after_s]
    wrong_s = sum(len(trial.wrong_causes) for trial in trials)
    return {
        "fault": kind,
        "trials": len(trials),
        "named": len(delays_s),
        "changed nothing": sum(trial.changed_nothing for trial in trials),
        "median delay": f"{median(delays_s):g} s" if delays_s else UNKNOWN,
        "longest delay": f"{max(delays_s)} s" if delays_s else UNKNOWN,
        "seconds with a wrong cause": f"{wrong_s} of {len(trials) * (FAULT_S + AFTER_S):,}",
    }


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--seeds", type=int, nargs="+", default=range(100, 110))
    trials_by_kind = defaultdict[str, list[Trial]](list)
    for seed in parser.parse_args().seeds:
        for label, trial in trials_of(seed):
            trials_by_kind[trial.fault.kind].append(trial)
            if trial.named_after_s is None or trial.wrong_causes:
                print(f"{label}, {describe_miss(trial)}", flush=True)

    rows = [summarise(kind, trials) for kind, trials in trials_by_kind.items()]
    print()
    print(markdown_table(list(rows[0]), [list(map(str, row.values())) for row in rows]))


if __name__ == "__main__":
    main()
