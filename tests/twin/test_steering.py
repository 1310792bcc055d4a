"""The adaptive policy's plans follow the samples that are fed in, one a second."""

import pytest

from tests.support import scenario_of
from twin.control.replan import PlanInputs, replan
from twin.specs.policy import Policy
from twin.specs.sample import GpuSample, NicSample, NodeSample, ReadActivity, Sample
from twin.telemetry.cluster_state import ClusterState

LINE = 5e10
NODES = [f"prefill-{number}" for number in range(4)]


class Ticks:
    def __init__(self):
        cluster = scenario_of(cluster__prefill__nodes=4).cluster
        self.inputs = PlanInputs(cluster, Policy(preset="adaptive").switches(), 1)
        self.state = ClusterState()
        self.now = 0
        self.plan = None
        self.usual = LINE * cluster.calibration.storage_efficiency
        self.run(5)

    def run(self, seconds, silent=(), speed=1, busy=0.5, up=True, clock=1900, others_busy=0.5):
        """Report and tick for that long. The options describe the first node, and the others are healthy."""
        for _ in range(seconds):
            self.now += 1
            nodes = [self.node(NODES[0], speed, busy, up, clock)]
            nodes += [self.node(name, 1, others_busy, True, 1900) for name in NODES[1:]]
            reporting = [node for node, _ in nodes if node.name not in silent]
            reads = {
                node.name: ReadActivity(bytes_per_s=node.nics[0].rx_bytes_per_s, busy=busy)
                for node, busy in nodes
                if node in reporting and None not in (busy, node.nics[0].rx_bytes_per_s)
            }
            self.state.add(
                "a",
                Sample(boot_id="b", sequence=1, taken_at=0, interval_s=1, nodes=reporting, reads=reads),
                self.now,
            )
            self.plan = replan(self.inputs, self.state, self.now, self.plan) or self.plan
        return self.plan

    def node(self, name, speed, busy, up, clock):
        received = None if speed is None else speed * (busy or 0) * self.usual
        nic = NicSample(name="n", role="storage", up=up, speed_bytes_per_s=LINE, rx_bytes_per_s=received)
        gpus = [GpuSample(name=f"g{at}", busy=1, sm_clock_mhz=1900 if at else clock) for at in range(4)]
        return NodeSample(name=name, role="prefill", nics=[nic], gpus=gpus), busy


@pytest.fixture
def ticks():
    return Ticks()


def test_a_slow_node_s_share_falls_within_seconds_and_returns_with_its_speed(ticks):
    assert ticks.plan.read_share["prefill-0"] == 0.25
    plan = ticks.run(8, speed=0.25, busy=1)
    assert plan.read_bytes_per_s["prefill-0"] == pytest.approx(ticks.usual / 4, rel=0.35)
    assert plan.read_share["prefill-0"] < 0.1
    assert "prefill-0 reads" in plan.reasons[-1]
    assert ticks.run(30).read_share["prefill-0"] == 0.25


def test_alpha_follows_the_measured_rate(ticks):
    before = ticks.plan.alpha_tokens
    ticks.usual /= 2
    assert ticks.run(30).alpha_tokens == pytest.approx(before / 2, rel=0.25)


def test_noise_makes_no_new_plan(ticks):
    ticks.run(20, speed=0.5, busy=1)
    number = ticks.plan.number
    for speed in [0.46, 0.54] * 10:
        assert ticks.run(1, speed=speed, busy=1).number == number


@pytest.mark.parametrize("slow", [False, True])
@pytest.mark.parametrize("blank", [{"busy": 0}, {"busy": None}, {"speed": None}, {"silent": NODES}], ids=str)
def test_idle_or_missing_samples_move_nothing(ticks, slow, blank):
    before = ticks.run(20, speed=0.25 if slow else 1, busy=1)
    assert ticks.run(60, **blank) == before


def test_a_first_brief_read_is_not_yet_evidence():
    ticks = Ticks()
    ticks.state = ClusterState()
    ticks.plan = None
    assert ticks.run(1, speed=0.01, busy=0.2).read_share["prefill-0"] == 0.25


def test_a_nic_that_is_down_gets_no_reads_until_it_is_up(ticks):
    assert ticks.run(1, speed=0, up=False).read_share["prefill-0"] == 0
    assert ticks.run(1).read_share["prefill-0"] == 0.25


def test_a_silent_node_is_avoided_and_must_stay_well_to_return(ticks):
    assert ticks.run(10, silent=NODES[:1]).avoid == ("prefill-0",)
    assert ticks.run(10).avoid == ("prefill-0",)
    assert ticks.run(10).avoid == ()


def test_a_slow_gpu_is_avoided_only_once_it_has_lasted(ticks):
    assert ticks.run(5, clock=900).avoid == ()
    assert ticks.run(10, clock=900).avoid == ("prefill-0",)
    assert ticks.run(60).avoid == ("prefill-0",)
