"""A simulated cluster with hidden parameters, seen only as a real fleet would be."""

from twin.analysis.observation import Observation, observe
from twin.control.replan import ASSUMED_TRAFFIC
from twin.control.thresholds import make_plan
from twin.simulator.live import LiveTwin
from twin.simulator.sampling import Sampler
from twin.specs.definition import ClusterDefinition
from twin.specs.scenario import Scenario
from twin.specs.topology import lay_out
from twin.telemetry.tally import Tally, add_into, tally_of

WARM_UP_S = 100


def observed(declared: Scenario, factors: dict[str, float], agents: int, seconds: int = 120) -> Observation:
    """The cluster really runs with its declared parameters times `factors`."""
    usual = declared.cluster.calibration
    hidden = usual.model_copy(
        update={name: min(1, getattr(usual, name) * by) for name, by in factors.items()}
    )
    cluster = declared.cluster.model_copy(update={"calibration": hidden})
    plan = make_plan(
        declared.cluster,
        declared.policy.switches(),
        ASSUMED_TRAFFIC,
        cluster.prefill.hardware.storage_bytes_per_s,
    )
    workload = declared.workload.model_copy(update={"agents": agents})
    sampler, total = (
        Sampler(LiveTwin(cluster, lay_out(cluster), plan, workload, seed=agents), "boot"),
        Tally(),
    )
    sampler.advance(WARM_UP_S, 1, 0)
    for second in range(0, seconds, 10):
        sample = sampler.advance(10, 2 + second, second)
        sample.phases, sample.reads = None, {}
        for node in sample.nodes:
            node.read_queue_bytes = node.kept_bytes_per_s = None
        add_into(total, tally_of(sample), 10)
    definition = ClusterDefinition(name="fleet", cluster=declared.cluster, slo=declared.slo)
    return observe(definition, declared.policy, total, seconds)
