"""An aggregate holds samples as sums, which add across nodes and across seconds.

The aggregate of a sample stands for one second of the sample's interval. Merged over many seconds, a rate
such as requests a second becomes a count, and a gauge such as queue depth becomes its mean times the seconds.

To collect a new quantity, add it to a class here and to that class's `merge`, give it a key
in `stored_aggregates`, and read it in `figures`.
"""

from collections import defaultdict
from collections.abc import Iterable
from typing import Self

from twin.specs.roles import Role
from twin.specs.sample import (
    ClassSample,
    ConnectorSample,
    EngineSample,
    Phase,
    Sample,
    Tier,
    WaitReason,
)
from twin.specs.workload import MAX_CLASSES
from twin.telemetry.histograms import HistogramBin, length_bin
from twin.telemetry.node_load import NodeLoad, load_of
from twin.telemetry.sums import ByKind, HistogramSum, RatioSum, Sum, quotient

PREFILLING_ROLES: tuple[Role, ...] = ("prefill", "colocated")
"""These pools count requests, prompts and hits. Decode would count the KV that prefill sends as a hit."""
DECODING_ROLES: tuple[Role, ...] = ("decode", "colocated")
"""Output tokens and TPOT are taken from these pools."""
MAX_CLASS_NAMES = 4 * MAX_CLASSES
"""An aggregate takes no further classes past this many, as when an agent keeps inventing names."""

TimedEngine = tuple[EngineSample, float]
"""An engine's sample comes with the length of its interval, in seconds."""


def seconds_covered(sample: Sample, at: float) -> range:
    """Return the whole seconds that stand for a sample's interval. One source's samples tile time exactly."""
    return range(round(at - sample.interval_s), round(at))


class NodeAggregate:
    """This aggregate sums what nodes report: their NICs, their storage reads and their GPUs."""

    def __init__(self) -> None:
        self.count = Sum()
        self.storage_bytes = Sum()
        self.storage_nic_use = RatioSum()
        self.compute_bytes = Sum()
        self.compute_nic_use = RatioSum()
        self.read_backlog_s = RatioSum()
        self.kept_bytes = Sum()
        self.reads_in_flight = Sum()
        self.gpu_busy = RatioSum()

    def merge(self, other: Self, weight: float = 1) -> None:
        self.count.merge(other.count, weight)
        self.storage_bytes.merge(other.storage_bytes, weight)
        self.storage_nic_use.merge(other.storage_nic_use, weight)
        self.compute_bytes.merge(other.compute_bytes, weight)
        self.compute_nic_use.merge(other.compute_nic_use, weight)
        self.read_backlog_s.merge(other.read_backlog_s, weight)
        self.kept_bytes.merge(other.kept_bytes, weight)
        self.reads_in_flight.merge(other.reads_in_flight, weight)
        self.gpu_busy.merge(other.gpu_busy, weight)

    def add_all(self, loads: list[NodeLoad]) -> None:
        self.count.add(len(loads))
        self.storage_bytes.add_all([load.storage.total for load in loads])
        self.compute_bytes.add_all([load.compute.total for load in loads])
        self.kept_bytes.add_all([load.node.kept_bytes_per_s for load in loads])
        self.reads_in_flight.add_all([load.node.reads_in_flight for load in loads])
        self.gpu_busy.add_all([gpu.busy for load in loads for gpu in load.node.gpus])
        for node, storage, compute in loads:
            self.storage_nic_use.add(storage.rated, storage.line_rate)
            self.compute_nic_use.add(compute.rated, compute.line_rate)
            if storage.line_rate:
                self.read_backlog_s.add(node.read_queue_bytes, storage.line_rate)


class EngineAggregate:
    """This aggregate sums what engines report: their queues, their tokens and their latencies."""

    def __init__(self) -> None:
        self.count = Sum()
        """An engine is counted only if it reports its queue."""
        self.waiting = Sum()
        self.loading = Sum()
        self.running = Sum()
        self.kv_usage = RatioSum()
        self.requests = Sum()
        self.prompt_tokens = Sum()
        self.generated_tokens = Sum()
        self.preemptions = Sum()
        self.failed_transfers = Sum()
        self.hit_rate = RatioSum()
        self.hit_tokens_by_tier: ByKind[Tier, Sum] = ByKind(Sum)
        self.first_token_s = HistogramSum()
        self.tpot_s = HistogramSum()
        self.storage_read_s = HistogramSum()
        self.prompt_lengths = HistogramSum(length_bin)
        self.output_lengths = HistogramSum(length_bin)

    def merge(self, other: Self, weight: float = 1) -> None:
        self.count.merge(other.count, weight)
        self.waiting.merge(other.waiting, weight)
        self.loading.merge(other.loading, weight)
        self.running.merge(other.running, weight)
        self.kv_usage.merge(other.kv_usage, weight)
        self.requests.merge(other.requests, weight)
        self.prompt_tokens.merge(other.prompt_tokens, weight)
        self.generated_tokens.merge(other.generated_tokens, weight)
        self.preemptions.merge(other.preemptions, weight)
        self.failed_transfers.merge(other.failed_transfers, weight)
        self.hit_rate.merge(other.hit_rate, weight)
        self.hit_tokens_by_tier.merge(other.hit_tokens_by_tier, weight)
        self.first_token_s.merge(other.first_token_s, weight)
        self.tpot_s.merge(other.tpot_s, weight)
        self.storage_read_s.merge(other.storage_read_s, weight)
        self.prompt_lengths.merge(other.prompt_lengths, weight)
        self.output_lengths.merge(other.output_lengths, weight)

    def add_all(self, timed: list[TimedEngine]) -> None:
        """Add many engines, a quantity at a time, which takes a third as long as an engine at a time."""
        engines = [engine for engine, _ in timed]
        self.count.add_all([1 for engine in engines if engine.waiting is not None])
        self.waiting.add_all([engine.waiting for engine in engines])
        self.loading.add_all([engine.loading for engine in engines])
        self.running.add_all([engine.running for engine in engines])
        self.kv_usage.add_all([engine.kv_usage for engine in engines])
        self.requests.add_all([engine.requests_per_s for engine in engines])
        self.prompt_tokens.add_all([engine.prompt_tokens_per_s for engine in engines])
        self.generated_tokens.add_all([engine.generated_tokens_per_s for engine in engines])
        self.preemptions.add_all([engine.preemptions_per_s for engine in engines])
        self.failed_transfers.add_all([engine.failed_transfers_per_s for engine in engines])
        self._add_hits(engines)
        self.first_token_s.add_all([(each.first_token, span_s) for each, span_s in timed if each.first_token])
        self.tpot_s.add_all([(each.tpot, span_s) for each, span_s in timed if each.tpot])
        self.storage_read_s.add_all(
            [(each.storage_read, span_s) for each, span_s in timed if each.storage_read]
        )
        self.prompt_lengths.add_all_bins(
            [(each.prompt_lengths, span_s) for each, span_s in timed if each.prompt_lengths]
        )
        self.output_lengths.add_all_bins(
            [(each.output_lengths, span_s) for each, span_s in timed if each.output_lengths]
        )

    def _add_hits(self, engines: list[EngineSample]) -> None:
        hits_by_tier = defaultdict[Tier, float](float)
        lookups = []
        for engine in engines:
            looked_up_tokens = engine.looked_up_tokens_per_s
            if looked_up_tokens is None:
                looked_up_tokens = engine.prompt_tokens_per_s
            if engine.hit_tokens_per_s is not None and looked_up_tokens is not None:
                lookups.append(looked_up_tokens)
                for tier, tokens in engine.hit_tokens_per_s.items():
                    hits_by_tier[tier] += tokens
        if lookups:
            self.hit_rate.add(sum(hits_by_tier.values()), out_of=sum(lookups))
        for tier, tokens in hits_by_tier.items():
            self.hit_tokens_by_tier[tier].add(tokens)


class ConnectorAggregate:
    """This aggregate sums what DualPath connectors report. A storage NIC may count the same bytes again."""

    def __init__(self) -> None:
        self.read_bytes = Sum()
        self.read_backlog_s = RatioSum()
        self.kept_bytes = Sum()
        self.retained_bytes = Sum()
        self.buffer_use = RatioSum()
        self.store_failures = Sum()

    def merge(self, other: Self, weight: float = 1) -> None:
        self.read_bytes.merge(other.read_bytes, weight)
        self.read_backlog_s.merge(other.read_backlog_s, weight)
        self.kept_bytes.merge(other.kept_bytes, weight)
        self.retained_bytes.merge(other.retained_bytes, weight)
        self.buffer_use.merge(other.buffer_use, weight)
        self.store_failures.merge(other.store_failures, weight)

    def add(self, connector: ConnectorSample) -> None:
        self.kept_bytes.add(connector.kept_bytes_per_s)
        self.store_failures.add(connector.store_failures_per_s)
        if connector.reading:
            self.read_bytes.add(connector.reading.bytes_per_s)
            rate_while_busy = quotient(connector.reading.bytes_per_s, connector.reading.busy)
            self.read_backlog_s.add(connector.read_queue_bytes, out_of=rate_while_busy or 0)
        buffer_size = sum(connector.buffer_bytes.values())
        if buffer_size:
            self.buffer_use.add(connector.buffer_bytes.get("in_use"), out_of=buffer_size)
            self.retained_bytes.add(connector.buffer_bytes.get("retained"))


class PoolAggregate:
    """A pool's aggregate covers the nodes and engines of one role."""

    def __init__(self) -> None:
        self.nodes = NodeAggregate()
        self.engines = EngineAggregate()
        self.connectors = ConnectorAggregate()
        self.restarts = Sum()
        self.asked_bytes = Sum()
        """Gateways asked the pool to read this much, by their own estimate."""

    def merge(self, other: Self, weight: float = 1) -> None:
        self.nodes.merge(other.nodes, weight)
        self.engines.merge(other.engines, weight)
        self.connectors.merge(other.connectors, weight)
        self.restarts.merge(other.restarts, weight)
        self.asked_bytes.merge(other.asked_bytes, weight)

    def add_engines(self, timed: list[TimedEngine]) -> None:
        self.engines.add_all(timed)
        for engine, _ in timed:
            if engine.connector:
                self.connectors.add(engine.connector)


class ClassAggregate:
    """This aggregate sums what routers see of one workload class's requests."""

    def __init__(self) -> None:
        self.requests = Sum()
        self.prompt_tokens = Sum()
        self.output_tokens = Sum()
        self.ttft_s = HistogramSum()
        self.tpot_s = HistogramSum()

    def merge(self, other: Self, weight: float = 1) -> None:
        self.requests.merge(other.requests, weight)
        self.prompt_tokens.merge(other.prompt_tokens, weight)
        self.output_tokens.merge(other.output_tokens, weight)
        self.ttft_s.merge(other.ttft_s, weight)
        self.tpot_s.merge(other.tpot_s, weight)

    def add(self, sample: ClassSample, interval_s: float) -> None:
        self.requests.add(sample.requests_per_s)
        self.prompt_tokens.add(sample.prompt_tokens_per_s)
        self.output_tokens.add(sample.output_tokens_per_s)
        self.ttft_s.add(sample.ttft, interval_s)
        self.tpot_s.add(sample.tpot, interval_s)


class ClusterAggregate:
    """A cluster's aggregate holds its pools by role, and what its routers see of whole requests."""

    def __init__(self) -> None:
        self.pools: ByKind[Role, PoolAggregate] = ByKind(PoolAggregate)
        self.classes: ByKind[str, ClassAggregate] = ByKind(ClassAggregate)
        self.ttft_s = HistogramSum()
        self.tpot_s = HistogramSum()
        self.ttft_at_decode_s = HistogramSum()
        """Some decode engines time a request from before its prefill. This holds only their figures."""
        self.ttft_phases_s: ByKind[Phase, RatioSum] = ByKind(RatioSum)
        self.queued: ByKind[WaitReason, Sum] = ByKind(Sum)
        self.steered_s = Sum()
        """An agent placed requests by our plans for this long. Only the control plane knows, and adds it."""

    def merge(self, other: Self, weight: float = 1) -> None:
        self.pools.merge(other.pools, weight)
        for name, workload_class in other.classes.items():
            if name in self.classes or len(self.classes) < MAX_CLASS_NAMES:
                self.classes[name].merge(workload_class, weight)
        self.ttft_s.merge(other.ttft_s, weight)
        self.tpot_s.merge(other.tpot_s, weight)
        self.ttft_at_decode_s.merge(other.ttft_at_decode_s, weight)
        self.ttft_phases_s.merge(other.ttft_phases_s, weight)
        self.queued.merge(other.queued, weight)
        self.steered_s.merge(other.steered_s, weight)

    @classmethod
    def of(cls, sample: Sample) -> Self:
        """Return the aggregate of one second of the sample's interval. What has no role is colocated."""
        return cls.of_all([sample], [load_of(node) for node in sample.nodes])

    @classmethod
    def of_all(cls, samples: list[Sample], loads: list[NodeLoad]) -> Self:
        """Return the sum of the samples' aggregates. `loads` has those of all of the samples' nodes."""
        aggregate = cls()
        loads_by_role = defaultdict[Role, list[NodeLoad]](list)
        for load in loads:
            loads_by_role[load.node.role or "colocated"].append(load)
        for role, pool_loads in loads_by_role.items():
            aggregate.pool(role).nodes.add_all(pool_loads)
        aggregate._add_instances(samples)
        for sample in samples:
            aggregate._add_router_readings(sample)
        return aggregate

    def pool(self, role: Role) -> PoolAggregate:
        """Return a pool's aggregate. If nothing has reported that role, all of its quantities are unknown."""
        return self.pools[role]

    def engines_of(self, roles: Iterable[Role]) -> list[EngineAggregate]:
        return [self.pools[role].engines for role in roles if role in self.pools]

    def hit_rate(self) -> RatioSum:
        """Return cached tokens over prompt tokens, on the prefilling engines that report their hits."""
        total = RatioSum()
        for engines in self.engines_of(PREFILLING_ROLES):
            total.merge(engines.hit_rate)
        return total

    def prompt_length_bins(self) -> list[HistogramBin]:
        return [
            each for engines in self.engines_of(PREFILLING_ROLES) for each in engines.prompt_lengths.bins()
        ]

    def output_length_bins(self) -> list[HistogramBin]:
        return [each for engines in self.engines_of(DECODING_ROLES) for each in engines.output_lengths.bins()]

    def _add_instances(self, samples: list[Sample]) -> None:
        engines_by_role = defaultdict[Role, list[TimedEngine]](list)
        for sample in samples:
            interval_s = sample.interval_s
            for instance in sample.instances:
                role = instance.role or "colocated"
                engines_by_role[role] += [(engine, interval_s) for engine in instance.engines]
                if instance.engines:
                    self.pools[role].restarts.add(1 / interval_s if instance.restarted else 0)
        for role, timed in engines_by_role.items():
            self.pool(role).add_engines(timed)
        for engine, interval_s in engines_by_role["decode"]:
            if engine.first_token_includes_prefill:
                self.ttft_at_decode_s.add(engine.first_token, interval_s)

    def _add_router_readings(self, sample: Sample) -> None:
        interval_s = sample.interval_s
        self.ttft_s.add(sample.ttft, interval_s)
        self.tpot_s.add(sample.tpot, interval_s)
        for name, workload_class in sample.classes.items():
            self.classes[name].add(workload_class, interval_s)
        for role, rate in sample.asked_bytes_per_s.items():
            self.pool(role).asked_bytes.add(rate)
        if sample.queued:
            for reason, requests in sample.queued.items():
                self.queued[reason].add(requests)
        if sample.phases:
            requests_per_s = sample.phases.requests / interval_s
            for phase, sum_s in sample.phases.sums_s.items():
                self.ttft_phases_s[phase].add(sum_s / interval_s, out_of=requests_per_s)
