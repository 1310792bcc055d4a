"""A second click on Inject is not a second fault."""

import pytest

from controlplane.access.actors import COMMAND_LINE
from controlplane.clusters import services as clusters
from controlplane.faults import services as faults
from twin.specs.definition import ClusterDefinition
from twin.specs.fault import Fault

BURST = Fault(kind="burst", agents=5)


@pytest.fixture
def inject(clock):
    definition = ClusterDefinition.model_validate({"name": "sim", "preset": "paper-27b", "simulated": True})
    clusters.create(COMMAND_LINE, definition)
    return lambda fault: faults.inject_once(COMMAND_LINE, "sim", fault).id


def test_the_same_fault_at_once_is_the_same_press_but_not_a_little_later(inject, clock):
    first = inject(BURST)
    clock.now += 1
    assert inject(BURST) == first
    clock.now += faults.REPEAT_S
    assert inject(BURST) != first


def test_another_fault_or_one_that_was_ended_is_injected_at_once(inject):
    first = inject(BURST)
    assert inject(Fault(kind="burst", agents=6)) != first
    faults.end(COMMAND_LINE, "sim", first)
    assert inject(BURST) != first
