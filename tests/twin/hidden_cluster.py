"""A simulated cluster with hidden parameters, seen only as a real fleet would be."""

from twin.analysis.observation import Observation, observe
from twin.control.replan import ASSUMED_TRAFFIC
from twin.control.thresholds import make_plan
from twin.simulator.live import LiveTwin
from twin.simulator.sampling import Sampler
from twin.specs.cluster import ClusterSpec
from twin.specs.definition import ClusterDefinition
from twin.specs.sample import Sample
from twin.specs.scenario import Scenario
from twin.specs.topology import lay_out
from twin.telemetry.aggregates import ClusterAggregate

WARM_UP_S = 100
INTERVAL_S = 10


def observed(declared: Scenario, factors: dict[str, float], agents: int, seconds: int = 120) -> Observation:
    """Observe a cluster that really runs with its declared parameters times `factors`."""
    cluster = _with_factors(declared.cluster, factors)
    line_rate = cluster.pool("prefill").hardware.storage_bytes_per_s
    plan = make_plan(declared.cluster, declared.policy.switches(), ASSUMED_TRAFFIC, line_rate)
    workload = declared.workload.model_copy(update={"agents": agents})
    sampler = Sampler(LiveTwin(cluster, lay_out(cluster), plan, workload, seed=agents), "boot")
    sampler.advance(WARM_UP_S, 1, 0)
    total = ClusterAggregate()
    for second in range(0, seconds, INTERVAL_S):
        sample = sampler.advance(INTERVAL_S, 2 + second, second)
        _drop_what_only_a_twin_knows(sample)
        total.merge(ClusterAggregate.of(sample), INTERVAL_S)
    definition = ClusterDefinition(name="fleet", cluster=declared.cluster, slo=declared.slo)
    return observe(definition, declared.policy, total, seconds)


def _with_factors(cluster: ClusterSpec, factors: dict[str, float]) -> ClusterSpec:
    declared = cluster.calibration
    hidden = {name: min(1, getattr(declared, name) * factor) for name, factor in factors.items()}
    return cluster.model_copy(update={"calibration": declared.model_copy(update=hidden)})


def _drop_what_only_a_twin_knows(sample: Sample) -> None:
    sample.phases = None
    sample.reads = {}
    for node in sample.nodes:
        node.read_queue_bytes = None
        node.kept_bytes_per_s = None
