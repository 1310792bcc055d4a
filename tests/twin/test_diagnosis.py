"""Each fault or limit is caused in the twin, and the diagnosis sees only what a real fleet exposes."""

import pytest

from tests.support import scenario_of
from twin.control.replan import ASSUMED_TRAFFIC
from twin.control.thresholds import make_plan
from twin.simulator.live import LiveTwin
from twin.simulator.sampling import Sampler
from twin.specs.fault import Fault
from twin.specs.sample import ConnectorSample, ReadActivity
from twin.specs.topology import lay_out
from twin.telemetry.cluster_state import DIAGNOSIS_WINDOW_S, ClusterState

LIGHT = {"workload__agents": 300, "workload__tool_s": 10}


class Fleet:
    def __init__(
        self, policy="prefill-only", scenario="paper-27b", rewire=lambda topology: topology, **settings
    ):
        scenario = scenario_of(scenario, policy, **settings)
        cluster = scenario.cluster
        plan = make_plan(
            cluster, scenario.policy.switches(), ASSUMED_TRAFFIC, cluster.prefill.hardware.storage_bytes_per_s
        )
        self.twin = LiveTwin(cluster, rewire(lay_out(cluster)), plan, scenario.workload)
        self.sampler = Sampler(self.twin, "boot")
        self.state = ClusterState()
        self.now = 0
        self.sampler.advance(60, 1, 0)

    def diagnosis(self, seconds=20, hide=lambda sample: None):
        for _ in range(seconds):
            self.now += 1
            sample = self.sampler.advance(1, self.now, self.now)
            sample.ttft = None
            for node in sample.nodes:
                node.read_queue_bytes = None
            hide(sample)
            self.state.add("fleet", sample, self.now)
        return self.state.status(self.now).diagnosis


def test_a_light_load_has_no_limit():
    assert Fleet(**LIGHT).diagnosis().cause == "none"


def test_storage_nics_of_one_pool():
    found = Fleet().diagnosis()
    assert found.summary == "The storage NICs on prefill are saturated."
    assert "dualpath" in found.next_step


@pytest.mark.parametrize("policy", ["prefill-only", "dualpath"])
def test_the_store_itself(policy):
    assert Fleet(policy, cluster__storage__gb_per_s=12).diagnosis().cause == "store"


def test_prefill_compute():
    assert (
        Fleet("dualpath", "paper-660b", workload__append_scale=8, workload__agents=400).diagnosis().cause
        == "prefill_compute"
    )


def test_decode_hbm():
    assert (
        Fleet("dualpath", "paper-qwen32b", workload__generation_scale=10, workload__agents=400)
        .diagnosis()
        .cause
        == "decode_hbm"
    )


def test_a_collapsed_hit_rate():
    fleet = Fleet(**LIGHT)
    assert fleet.diagnosis(60).cause == "none"
    fleet.twin.faults.begin(0, Fault(kind="flush"))
    assert fleet.diagnosis(12).cause == "hit_rate"


def test_a_degraded_link():
    def quarter_speed(topology):
        node = topology.nodes[1]
        nics = (node.nics[0].model_copy(update={"speed_bytes_per_s": 12.5e9}), *node.nics[1:])
        return topology.model_copy(
            update={"nodes": (topology.nodes[0], node.model_copy(update={"nics": nics}), *topology.nodes[2:])}
        )

    found = Fleet(rewire=quarter_speed, cluster__prefill__nodes=2).diagnosis()
    assert (found.cause, found.evidence) == (
        "degraded_link",
        ["prefill-1: storage0 runs at 100 Gb/s, and its peers at 400 Gb/s"],
    )


def test_one_slow_rank():
    fleet = Fleet("dualpath", "paper-qwen32b", workload__agents=128, workload__tool_s=10)
    assert fleet.diagnosis().cause != "slow_rank"
    fleet.twin.instances["d5"].slowdown = 3
    found = fleet.diagnosis(90)
    assert (found.cause, found.evidence[0].split()[0]) == ("slow_rank", "d5")
    assert {fleet.diagnosis(5).cause for _ in range(12)} == {"slow_rank"}
    fleet.twin.instances["d5"].slowdown = 1
    assert fleet.diagnosis(90).cause != "slow_rank"


def test_a_rank_with_a_longer_queue_for_its_batch_is_not_slow():
    fleet = Fleet("dualpath", "paper-qwen32b", workload__agents=60, policy__batch_sequences=1)
    assert "slow_rank" not in {fleet.diagnosis(2).cause for _ in range(30)}


def test_failing_transfers():
    fleet = Fleet(**LIGHT)
    fleet.twin.transfer_failures.chance = 0.1
    assert fleet.diagnosis().cause == "failing_transfers"


def test_without_the_nics_it_cannot_tell():
    found = Fleet().diagnosis(hide=lambda sample: sample.nodes.clear())
    assert (found.cause, found.evidence) == (
        "unknown",
        ["no prefill node reports a storage NIC with its speed"],
    )


def test_without_the_nics_the_connectors_show_that_reads_are_the_limit():
    def connectors_alone(sample):
        sample.nodes.clear()
        sample.reads = {}
        reading = ReadActivity(bytes_per_s=1e9, busy=1)
        for instance in sample.instances:
            for engine in instance.engines if instance.role == "prefill" else ():
                engine.connector = ConnectorSample(reading=reading, read_queue_bytes=4e9)

    found = Fleet().diagnosis(hide=connectors_alone)
    assert (found.cause, found.evidence) == ("read_backlog", ["prefill's read backlog is 4 s"])
    assert "with the dualpath policy" in found.next_step


def test_a_silent_fleet_is_stale_and_not_idle():
    fleet = Fleet(**LIGHT)
    fleet.diagnosis()
    status = fleet.state.status(fleet.now + 60)
    assert (status.diagnosis.cause, status.read_bytes_per_s.prefill, status.waiting.decode) == (
        "unknown",
        None,
        None,
    )
    assert all(node.stale for node in status.nodes)


@pytest.mark.parametrize(
    ("reason", "cause", "words"),
    [
        ("decode_hbm", "gateway_queue", "reserved all of decode's KV space"),
        ("reads", "store", "store itself"),
        ("prefill", "prefill_compute", "Prefill compute"),
        ("dead_engines", "dead_engines", "out of service"),
    ],
)
def test_a_long_queue_at_the_gateway_is_never_nothing(reason, cause, words):
    def queue_up(sample):
        sample.queued = {reason: 273}

    quiet = Fleet(workload__agents=150, workload__tool_s=10)  # Its storage NICs are about 30% busy.
    found = quiet.diagnosis(hide=queue_up)
    assert (found.cause, words in found.summary) == (cause, True)


def test_the_store_is_not_blamed_for_queued_reads_while_the_nics_are_fairly_busy():
    def queue_up(sample):
        sample.queued = {"reads": 273}

    fleet = Fleet(workload__agents=360, workload__tool_s=10)
    found = fleet.diagnosis(hide=queue_up)
    assert 0.6 < fleet.state.figures(fleet.now, DIAGNOSIS_WINDOW_S).storage_nic_use.prefill < 0.75
    assert found.cause == "gateway_queue"
    assert "storage reads are unfinished" in found.summary
