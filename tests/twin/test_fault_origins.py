"""On colocated clusters with little to spare, a fault's after-effects look like other faults."""

import pytest

from benchmarks.diagnosis import WatchedTwin, inject
from twin.specs.definition import ClusterDefinition
from twin.specs.fault import Fault
from twin.specs.policy import Policy

POOL = {"nodes": 2, "hardware": "hgx-h200", "tp": 4}
READS_A_STORE = {"gb_per_s": 150}, 300
HAS_A_FULL_CACHE = "none", 160


@pytest.mark.parametrize(
    ("storage", "agents", "fault"),
    [
        (*READS_A_STORE, Fault(kind="nic", node="colocated-0", speed=0.25)),
        (*READS_A_STORE, Fault(kind="store", speed=0.1)),
        (*READS_A_STORE, Fault(kind="node", node="colocated-0")),
        (*HAS_A_FULL_CACHE, Fault(kind="node", node="colocated-0")),
        (*HAS_A_FULL_CACHE, Fault(kind="flush")),
    ],
    ids=str,
)
def test_the_fault_is_named_and_nothing_else_is_blamed(storage, agents, fault):
    definition = ClusterDefinition(
        name="c",
        simulated=True,
        cluster={"model": "qwen2.5-32b", "colocated": POOL, "storage": storage},
        workload={"preset": "agent-64k", "agents": agents, "tool_s": 20},
    )
    trial = inject(WatchedTwin(definition, Policy(preset="stock")), fault)
    assert trial.named_after_s <= 10
    assert not trial.wrong_causes
