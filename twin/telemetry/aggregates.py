"""An aggregate holds samples as sums, which add across nodes and across seconds.

The aggregate of a sample stands for one second of the sample's interval. Merged over many seconds, a rate
such as requests a second becomes a count, and a gauge such as queue depth becomes its mean times the seconds.

To collect a new quantity, add it to a class here and to that class's `merge`, give it a key
in `stored_aggregates`, and read it in `figures`.
"""

from collections.abc import Iterable
from typing import Self

from twin.specs.roles import Role
from twin.specs.sample import (
    ClassSample,
    ConnectorSample,
    EngineSample,
    InstanceSample,
    NicSample,
    NodeSample,
    Phase,
    Sample,
    Tier,
    WaitReason,
)
from twin.specs.workload import MAX_CLASSES
from twin.telemetry.histograms import HistogramBin, length_bin
from twin.telemetry.sums import ByKind, HistogramSum, RatioSum, Sum, quotient

PREFILLING_ROLES: tuple[Role, ...] = ("prefill", "colocated")
"""These pools count requests, prompts and hits. Decode would count the KV that prefill sends as a hit."""
DECODING_ROLES: tuple[Role, ...] = ("decode", "colocated")
"""Output tokens and TPOT are taken from these pools."""
MAX_CLASS_NAMES = 4 * MAX_CLASSES
"""An aggregate takes no further classes past this many, as when an agent keeps inventing names."""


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

    @classmethod
    def of(cls, node: NodeSample) -> Self:
        aggregate = cls()
        aggregate.count.add(1)
        for nic in node.nics:
            aggregate._add_nic(nic)
        if aggregate.storage_line_rate:
            aggregate.read_backlog_s.add(node.read_queue_bytes, out_of=aggregate.storage_line_rate)
        aggregate.kept_bytes.add(node.kept_bytes_per_s)
        aggregate.reads_in_flight.add(node.reads_in_flight)
        for gpu in node.gpus:
            aggregate.gpu_busy.add(gpu.busy)
        return aggregate

    @property
    def storage_line_rate(self) -> float | None:
        """The line rate, in bytes a second, counts the storage NICs that are up and report their load."""
        return self.storage_nic_use.denominator or None

    def _add_nic(self, nic: NicSample) -> None:
        if nic.rx_bytes_per_s is None:
            return
        line_rate = None if nic.up is False else nic.speed_bytes_per_s
        if nic.role == "storage":
            self.storage_bytes.add(nic.rx_bytes_per_s)
            if line_rate:
                self.storage_nic_use.add(nic.rx_bytes_per_s, out_of=line_rate)
        elif nic.role == "compute":
            busier_direction = max(nic.rx_bytes_per_s, nic.tx_bytes_per_s or 0)
            self.compute_bytes.add(busier_direction)
            if line_rate:
                self.compute_nic_use.add(busier_direction, out_of=line_rate)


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

    def add(self, engine: EngineSample, interval_s: float) -> None:
        if engine.waiting is not None:
            self.count.add(1)
        self.waiting.add(engine.waiting)
        self.loading.add(engine.loading)
        self.running.add(engine.running)
        self.kv_usage.add(engine.kv_usage)
        self.requests.add(engine.requests_per_s)
        self.prompt_tokens.add(engine.prompt_tokens_per_s)
        self.generated_tokens.add(engine.generated_tokens_per_s)
        self.preemptions.add(engine.preemptions_per_s)
        self.failed_transfers.add(engine.failed_transfers_per_s)
        looked_up_tokens = engine.looked_up_tokens_per_s
        if looked_up_tokens is None:
            looked_up_tokens = engine.prompt_tokens_per_s
        if engine.hit_tokens_per_s is not None and looked_up_tokens is not None:
            self.hit_rate.add(sum(engine.hit_tokens_per_s.values()), out_of=looked_up_tokens)
            for tier, tokens in engine.hit_tokens_per_s.items():
                self.hit_tokens_by_tier[tier].add(tokens)
        self.first_token_s.add(engine.first_token, interval_s)
        self.tpot_s.add(engine.tpot, interval_s)
        self.storage_read_s.add(engine.storage_read, interval_s)
        self.prompt_lengths.add_bins(engine.prompt_lengths, interval_s)
        self.output_lengths.add_bins(engine.output_lengths, interval_s)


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

    def add_instance(self, instance: InstanceSample, interval_s: float) -> None:
        if instance.engines:
            self.restarts.add(1 / interval_s if instance.restarted else 0)
        for engine in instance.engines:
            self.engines.add(engine, interval_s)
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
    def of(cls, sample: Sample, node_aggregates: list[NodeAggregate] | None = None) -> Self:
        """Return the aggregate of one second of the sample's interval. What has no role is colocated.

        A caller that already has the aggregate of each of the sample's nodes passes them, to save the work.
        """
        if node_aggregates is None:
            node_aggregates = [NodeAggregate.of(node) for node in sample.nodes]
        aggregate = cls()
        for node, node_aggregate in zip(sample.nodes, node_aggregates, strict=True):
            aggregate.pool(node.role or "colocated").nodes.merge(node_aggregate)
        for instance in sample.instances:
            aggregate.pool(instance.role or "colocated").add_instance(instance, sample.interval_s)
            if instance.role == "decode":
                aggregate._add_ttft_at_decode(instance, sample.interval_s)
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

    def _add_ttft_at_decode(self, instance: InstanceSample, interval_s: float) -> None:
        for engine in instance.engines:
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
