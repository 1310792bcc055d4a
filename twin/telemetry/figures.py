"""A cluster's figures are the means, ratios and percentiles that are read out of an aggregate."""

from collections.abc import Callable, Iterable
from typing import Generic, Literal, Self, TypeVar, get_args

from pydantic import Field

from twin.schema import Message
from twin.specs.roles import ROLES, Role
from twin.specs.sample import Phase, Tier, WaitReason
from twin.specs.workload import Slo
from twin.telemetry.aggregates import (
    DECODING_ROLES,
    PREFILLING_ROLES,
    ClassAggregate,
    ClusterAggregate,
    EngineAggregate,
    PoolAggregate,
)
from twin.telemetry.declaration import Declaration, DeclaredClass
from twin.telemetry.histograms import Latency, latency_of
from twin.telemetry.sums import HistogramSum, Sum

Value = TypeVar("Value")


class ByPool(Message, Generic[Value]):
    """The figure is given for each pool, under the pool's role."""

    prefill: Value | None = None
    decode: Value | None = None
    colocated: Value | None = Field(
        None, exclude_if=lambda value: value is None, description="The key is absent while this is unknown."
    )

    def of(self, role: Role) -> Value | None:
        value: Value | None = getattr(self, role)
        return value

    def items(self) -> list[tuple[Role, Value | None]]:
        return [(role, self.of(role)) for role in ROLES]

    def known(self) -> dict[Role, Value]:
        """Return the figures of the pools that report one."""
        return {role: value for role, value in self.items() if value is not None}


class PoolTraffic(Message):
    """One pool's engines count this of their own work. A request that two pools serve counts in both."""

    requests_per_s: float | None = None
    prompt_tokens_per_s: float | None = None
    output_tokens_per_s: float | None = None
    hit_rate: float | None = None
    preemptions_per_s: float | None = None

    @property
    def uncached_tokens_per_s(self) -> float | None:
        if self.prompt_tokens_per_s is None or self.hit_rate is None:
            return None
        return self.prompt_tokens_per_s * (1 - self.hit_rate)


_NO_TRAFFIC = PoolTraffic()


class ClassFigures(Message):
    """A router saw this of one workload class. The priority and the SLO are those declared now."""

    requests_per_s: float | None = None
    prompt_tokens_per_s: float | None = None
    output_tokens_per_s: float | None = None
    ttft_s: Latency | None = None
    tpot_s: Latency | None = None
    priority: int = 0
    slo: Slo = Slo()
    within_slo: bool | None = Field(None, description="This is null if the class has no latency to judge.")

    def judged_by(self, declared: DeclaredClass) -> Self:
        slo = declared.slo
        verdicts = [
            getattr(latency, slo.statistic) <= limit_s
            for latency, limit_s in [(self.ttft_s, slo.ttft_s), (self.tpot_s, slo.tpot_s)]
            if latency
        ]
        within_slo = all(verdicts) if verdicts else None
        return self.model_copy(update={"priority": declared.priority, "slo": slo, "within_slo": within_slo})


class Figures(Message):
    """A cluster's figures cover some seconds. Null is unknown, and totals count only what was reporting."""

    nodes_reporting: ByPool[float]
    engines_reporting: ByPool[float]
    read_bytes_per_s: ByPool[float]
    asked_bytes_per_s: ByPool[float]
    """Gateways asked each pool to read this much, by their own estimate."""
    kept_bytes_per_s: float | None
    """This much KV reached prefill by the third path: from decode's memory, with no storage read."""
    read_backlog_s: ByPool[float]
    buffer_use: ByPool[float]
    """Requests hold this share of the connectors' buffers. Retained KV is not counted."""
    retained_bytes: float | None
    reads_in_flight: ByPool[float]
    storage_nic_use: ByPool[float]
    compute_nic_use: ByPool[float]
    gpu_busy: ByPool[float]
    waiting: ByPool[float]
    queued: float | None
    """Queued requests wait at the gateway. No engine has seen them, so `waiting` leaves them out."""
    queued_by_reason: dict[WaitReason, float]
    loading: ByPool[float]
    """This many of the waiting requests wait for their KV to arrive."""
    running: ByPool[float]
    kv_usage: ByPool[float]
    first_token_s: ByPool[Latency]
    """Each pool's time to its first token covers only its own leg, unless `decode_times_prefill`."""
    engine_ttft_s: Latency | None = None
    """This is the time to the first token at the engines, with no router's part. Of a pair, it is prefill's
    leg alone, unless `decode_times_prefill`."""
    decode_times_prefill: bool = False
    """Decode times each request from before its prefill, as SGLang does, so its figure covers both legs."""
    ttft_s: Latency | None
    ttft_phases_s: dict[Phase, float]
    tpot_s: Latency | None
    storage_read_s: Latency | None
    requests_per_s: float | None
    prompt_tokens_per_s: float | None
    output_tokens_per_s: float | None
    hit_rate: float | None
    hit_rate_by_tier: dict[Tier, float]
    preemptions_per_s: float | None
    failed_transfers_per_s: float | None
    store_failures_per_s: float | None = None
    restarts: float | None
    traffic: ByPool[PoolTraffic] = ByPool[PoolTraffic]()
    colocated_tpot_s: Latency | None = None
    """This is the TPOT of the colocated engines alone, whose prompts and answers share their steps."""
    classes: dict[str, ClassFigures] = {}
    """The classes are in the order of their priority, highest first."""

    def judged_by(self, declaration: Declaration) -> Self:
        """Return the figures with every class, whether reported or only declared, held to its own SLO."""
        if not (self.classes or declaration.classes):
            return self
        names = sorted({*self.classes, *declaration.classes})
        names.sort(key=lambda name: -declaration.class_named(name).priority)
        classes = {
            name: self.classes.get(name, ClassFigures()).judged_by(declaration.class_named(name))
            for name in names
        }
        return self.model_copy(update={"classes": classes})

    @property
    def reported_classes(self) -> dict[str, ClassFigures]:
        """A router reports these classes. Engines alone do not tell one class from another."""
        return {
            name: each
            for name, each in self.classes.items()
            if each.requests_per_s is not None or each.within_slo is not None
        }

    @property
    def has_ttft_by_class(self) -> bool:
        """Some class has a TTFT of its own. A gateway cannot time the first token of an unstreamed answer."""
        return any(each.ttft_s for each in self.classes.values())

    @property
    def has_tpot_by_class(self) -> bool:
        return any(each.tpot_s for each in self.classes.values())

    def traffic_of(self, role: Role) -> PoolTraffic:
        return self.traffic.of(role) or _NO_TRAFFIC

    @property
    def best_known_ttft_s(self) -> Latency | None:
        """The TTFT is end to end if a router reports it. Otherwise the engines' is a lower bound."""
        return self.ttft_s or self.engine_ttft_s

    @property
    def waiting_at_engines(self) -> float:
        return sum(self.waiting.known().values())

    @property
    def backlog(self) -> float:
        """This many requests wait, at the engines and at the gateway."""
        return self.waiting_at_engines + (self.queued or 0)

    @property
    def queue_holder(self) -> Literal["gateway", "router"]:
        """Most of the queued requests wait in Twinpath's gateway, or in another router."""
        return "router" if self.queued_for("router") > (self.queued or 0) / 2 else "gateway"

    def queued_for(self, reason: WaitReason) -> float:
        """Return how many requests the gateway holds back for that reason, or 0 if no gateway reports."""
        return self.queued_by_reason.get(reason, 0)


def figures_of(aggregate: ClusterAggregate, seconds: int) -> Figures:
    """Return the figures of an aggregate that holds that many seconds."""
    decode = aggregate.pool("decode")
    every_pool = list(aggregate.pools.values())
    prefilling = aggregate.engines_of(PREFILLING_ROLES)
    decoding = aggregate.engines_of(DECODING_ROLES)

    def mean(*sums: Sum) -> float | None:
        total = _total(sums)
        return None if total is None else total / seconds

    def by_pool(read: Callable[[PoolAggregate], Value]) -> dict[Role, Value]:
        return {role: read(aggregate.pool(role)) for role in ROLES}

    def traffic(engines: EngineAggregate) -> PoolTraffic | None:
        counted = PoolTraffic(
            requests_per_s=mean(engines.requests),
            prompt_tokens_per_s=mean(engines.prompt_tokens),
            output_tokens_per_s=mean(engines.generated_tokens),
            hit_rate=_share_of(engines.hit_rate.numerator, engines.hit_rate.denominator),
            preemptions_per_s=mean(engines.preemptions),
        )
        return None if counted == _NO_TRAFFIC else counted

    def class_figures(workload_class: ClassAggregate) -> ClassFigures:
        return ClassFigures(
            requests_per_s=mean(workload_class.requests),
            prompt_tokens_per_s=mean(workload_class.prompt_tokens),
            output_tokens_per_s=mean(workload_class.output_tokens),
            ttft_s=_latency(workload_class.ttft_s),
            tpot_s=_latency(workload_class.tpot_s),
        )

    decode_times_prefill = aggregate.ttft_at_decode_s.sum_s is not None
    pair_ttft_s = (
        aggregate.ttft_at_decode_s
        if decode_times_prefill
        else aggregate.pool("prefill").engines.first_token_s
    )
    queued = _known({reason: mean(aggregate.queued[reason]) for reason in get_args(WaitReason)})
    return Figures(
        nodes_reporting=by_pool(lambda pool: mean(pool.nodes.count)),
        engines_reporting=by_pool(lambda pool: mean(pool.engines.count)),
        read_bytes_per_s=by_pool(
            lambda pool: mean(_kv_bytes(pool.connectors.read_bytes, pool.nodes.storage_bytes))
        ),
        asked_bytes_per_s=by_pool(lambda pool: mean(pool.asked_bytes)),
        kept_bytes_per_s=mean(_kv_bytes(decode.connectors.kept_bytes, decode.nodes.kept_bytes)),
        read_backlog_s=by_pool(_read_backlog_s),
        buffer_use=by_pool(lambda pool: pool.connectors.buffer_use.value),
        retained_bytes=mean(decode.connectors.retained_bytes),
        reads_in_flight=by_pool(lambda pool: mean(pool.nodes.reads_in_flight)),
        storage_nic_use=by_pool(lambda pool: pool.nodes.storage_nic_use.value),
        compute_nic_use=by_pool(lambda pool: pool.nodes.compute_nic_use.value),
        gpu_busy=by_pool(lambda pool: pool.nodes.gpu_busy.value),
        waiting=by_pool(lambda pool: mean(pool.engines.waiting)),
        queued=sum(queued.values()) if queued else None,
        queued_by_reason=queued,
        loading=by_pool(lambda pool: mean(pool.engines.loading)),
        running=by_pool(lambda pool: mean(pool.engines.running)),
        kv_usage=by_pool(lambda pool: pool.engines.kv_usage.value),
        first_token_s=by_pool(lambda pool: _latency(pool.engines.first_token_s)),
        engine_ttft_s=_latency(pair_ttft_s, aggregate.pool("colocated").engines.first_token_s),
        decode_times_prefill=decode_times_prefill,
        ttft_s=_latency(aggregate.ttft_s),
        ttft_phases_s=_known({phase: aggregate.ttft_phases_s[phase].value for phase in get_args(Phase)}),
        tpot_s=_latency(*(engines.tpot_s for engines in decoding)) or _latency(aggregate.tpot_s),
        storage_read_s=_latency(*(pool.engines.storage_read_s for pool in every_pool)),
        requests_per_s=mean(*(engines.requests for engines in prefilling)),
        prompt_tokens_per_s=mean(*(engines.prompt_tokens for engines in prefilling)),
        output_tokens_per_s=mean(*(engines.generated_tokens for engines in decoding)),
        hit_rate=_hit_rate(aggregate),
        hit_rate_by_tier=_hit_rate_by_tier(aggregate),
        preemptions_per_s=mean(*(pool.engines.preemptions for pool in every_pool)),
        failed_transfers_per_s=mean(*(pool.engines.failed_transfers for pool in every_pool)),
        store_failures_per_s=mean(*(pool.connectors.store_failures for pool in every_pool)),
        restarts=_total(pool.restarts for pool in every_pool),
        traffic=by_pool(lambda pool: traffic(pool.engines)),
        colocated_tpot_s=_latency(aggregate.pool("colocated").engines.tpot_s),
        classes={name: class_figures(each) for name, each in aggregate.classes.items()},
    )


def _total(sums: Iterable[Sum]) -> float | None:
    values = [each.value for each in sums if each.value is not None]
    return sum(values) if values else None


def _known(values: dict[str, float | None]) -> dict[str, float]:
    return {kind: value for kind, value in values.items() if value is not None}


def _latency(*histograms: HistogramSum) -> Latency | None:
    bins = [each for histogram in histograms for each in histogram.bins()]
    return latency_of(bins, sum(histogram.sum_s or 0 for histogram in histograms))


def _kv_bytes(by_connectors: Sum, by_nodes: Sum) -> Sum:
    """Choose between two counts of the same bytes. The connectors' is better, since it counts KV alone."""
    return by_nodes if by_connectors.value is None else by_connectors


def _read_backlog_s(pool: PoolAggregate) -> float | None:
    """Return the time to empty the read queues: at line rate, or else at the rate that connectors reach."""
    if pool.nodes.read_backlog_s.numerator is not None:
        return pool.nodes.read_backlog_s.value
    if pool.connectors.read_backlog_s.numerator == 0:  # an idle connector shows no rate, and needs none
        return 0
    return pool.connectors.read_backlog_s.value


def _hit_rate(aggregate: ClusterAggregate) -> float | None:
    hit_rate = aggregate.hit_rate()
    return _share_of(hit_rate.numerator, hit_rate.denominator)


def _hit_rate_by_tier(aggregate: ClusterAggregate) -> dict[str, float]:
    prefilling = aggregate.engines_of(PREFILLING_ROLES)
    prompt_tokens = aggregate.hit_rate().denominator
    shares = {}
    for tier in get_args(Tier):
        hit_tokens = _total(engines.hit_tokens_by_tier[tier] for engines in prefilling)
        shares[tier] = _share_of(hit_tokens, prompt_tokens)
    return _known(shares)


def _share_of(hit_tokens: float | None, prompt_tokens: float) -> float | None:
    if hit_tokens is None or not prompt_tokens:
        return None
    return min(1, hit_tokens / prompt_tokens)
