"""Reads an inference engine's series, rank by rank."""

from collections import defaultdict
from math import prod
from typing import NamedTuple, get_args

from agents.collectors import dynamo
from agents.collectors.dialects import (
    CONNECTOR_TIERS,
    DIALECTS,
    DYNAMO,
    HITS_AT_FIRST_TOKEN,
    TIERS,
    TIMES_PREFILL_ON_DECODE,
    Dialect,
)
from agents.collectors.histograms import bins_from
from agents.collectors.ranks import RankSeries, of_replica, ranks_in, replicas_in, split_by_rank
from agents.collectors.router import is_dynamo_front_end
from agents.collectors.series import Rows, Scrape
from twin.specs.roles import DISAGGREGATED_ROLES, Role
from twin.specs.sample import BufferState, ConnectorSample, EngineSample, ReadActivity, Tier


class _CapacityFormula(NamedTuple):
    factors: list[str]
    """Each factor is a label of `cache_config_info`, or a gauge. Their product is in tokens."""
    covers_all_ranks: bool = False


_CAPACITY_FORMULAS = (
    _CapacityFormula(["kv_cache_size_tokens"]),
    _CapacityFormula(["max_total_num_tokens"]),
    _CapacityFormula(["kv_cache_max_blocks", "kv_cache_tokens_per_block"]),
    _CapacityFormula(["num_pages", "page_size"]),
    # vLLM's count of blocks comes last, because it is wrong for hybrid models.
    _CapacityFormula(["num_gpu_blocks", "block_size"], covers_all_ranks=True),
)


class EngineReader:
    """Follows one address from scrape to scrape, to find its rates and its restarts."""

    def __init__(self, interval_s: float) -> None:
        self.restarts = 0
        self.role: Role | None = None
        """The engine's own series give it this role. Only SGLang's and Dynamo's say."""
        self._interval_s = interval_s
        self._previous: Scrape | None = None

    def read(self, scrape: Scrape) -> list[EngineSample]:
        """Return a sample for each rank. Rates are unknown in the first scrape, and after a restart."""
        prefix = engine_prefix(scrape)
        if prefix is None and is_dynamo_front_end(scrape):
            raise ValueError(
                "this is Dynamo's front end; give it as --router, and its workers as the engines"
            )
        if prefix is None:
            raise ValueError("this address serves no vLLM, SGLang, TensorRT-LLM or Dynamo worker's metrics")
        self.role = _role_in(scrape) or dynamo.role_in(scrape)
        rates = self._rates(scrape)
        samples = self._instance_samples(prefix, scrape, rates)
        if prefix != DYNAMO and dynamo.is_worker(scrape):
            return dynamo.fill_gaps(samples, self._instance_samples(DYNAMO, scrape, rates))
        return samples

    def _instance_samples(self, prefix: str, scrape: Scrape, rates: Scrape) -> list[EngineSample]:
        """Return the samples that the series with this prefix give."""
        scrape = scrape.with_prefix(prefix)
        rates = rates.with_prefix(prefix)
        replicas = replicas_in(scrape)
        if len(replicas) < 2:
            return self._samples(prefix, scrape, rates)
        # Each replica numbers its own ranks from 0, so they are numbered again as the ranks of one instance.
        samples = []
        for replica in replicas:
            samples += self._samples(prefix, of_replica(scrape, replica), of_replica(rates, replica))
        return [sample.model_copy(update={"rank": rank}) for rank, sample in enumerate(samples)]

    def _samples(self, prefix: str, scrape: Scrape, all_rates: Scrape) -> list[EngineSample]:
        ranks = ranks_in(scrape)
        values = split_by_rank(scrape, prefix, ranks)
        rates = split_by_rank(all_rates, prefix, ranks)
        return [self._sample(prefix, rank, values[rank], rates[rank], len(ranks)) for rank in ranks]

    def _rates(self, scrape: Scrape) -> Scrape:
        previous = self._previous
        self._previous = scrape
        rates = scrape.rates_since(previous) if previous else None
        if previous and rates is None:
            self.restarts += 1
        return rates or Scrape(scrape.at, ())

    def _sample(
        self, prefix: str, rank: int, values: RankSeries, rates: RankSeries, rank_count: int
    ) -> EngineSample:
        dialect = DIALECTS[prefix]
        connector = _connector(dialect, values, rates)
        return EngineSample(
            rank=rank,
            waiting=values.total(dialect.waiting),
            loading=values.total(dialect.loading),
            running=_running(values.rows(dialect.running)),
            kv_usage=max((value for _, value in values.rows(dialect.kv_usage) if value <= 1), default=None),
            kv_capacity_tokens=_capacity_tokens(values, rank_count),
            requests_per_s=rates.total(dialect.requests),
            prompt_tokens_per_s=rates.total(dialect.prompt_tokens),
            generated_tokens_per_s=rates.total(dialect.generated_tokens),
            hit_tokens_per_s=_hits(dialect, values, rates, CONNECTOR_TIERS if connector else TIERS),
            looked_up_tokens_per_s=_looked_up_tokens_per_s(dialect, values, rates),
            preemptions_per_s=rates.total(dialect.preemptions),
            failed_transfers_per_s=rates.total(dialect.failed_transfers),
            first_token=rates.histogram(dialect.first_token, self._interval_s),
            first_token_includes_prefill=True if prefix in TIMES_PREFILL_ON_DECODE else None,
            tpot=rates.histogram(dialect.tpot, self._interval_s),
            storage_read=rates.histogram(dialect.storage_read, self._interval_s),
            prompt_lengths=bins_from(rates.rows(dialect.prompt_lengths), self._interval_s),
            output_lengths=bins_from(rates.rows(dialect.output_lengths), self._interval_s),
            connector=connector,
        )


def engine_prefix(scrape: Scrape) -> str | None:
    """Return the key in `DIALECTS` of the engine whose series these are, or None if they are no engine's."""
    for name in scrape.values:
        prefix, _, _ = name.partition("_")
        if prefix in DIALECTS and prefix != DYNAMO:
            return prefix
    return DYNAMO if dynamo.is_worker(scrape) else None


def _role_in(scrape: Scrape) -> Role | None:
    """Return the one side that SGLang's label `engine_type` names. Its value `unified` names neither."""
    engine_types = {labels.get("engine_type") for labels, _ in scrape.rows("sglang_token_usage")}
    return next((role for role in DISAGGREGATED_ROLES if engine_types == {role}), None)


def _running(rows: Rows) -> float | None:
    # SGLang's gauge of running requests was long stuck at zero on prefill, so that zero is unknown.
    counts = [value for labels, value in rows if value or labels.get("engine_type") != "prefill"]
    return sum(counts) if counts else None


def _capacity_tokens(values: RankSeries, rank_count: int) -> int | None:
    """Return one rank's KV capacity, by the first formula whose factors are all known."""
    config: dict[str, str] = {}
    for labels, _ in values.rows("cache_config_info"):
        config |= labels

    def factor(name: str) -> float:
        if config.get(name, "").isdecimal():
            return int(config[name])
        return values.total(name) or 0

    for formula in _CAPACITY_FORMULAS:
        tokens = prod(factor(name) for name in formula.factors)
        if tokens:
            return int(tokens // rank_count if formula.covers_all_ranks else tokens)
    return None


def _connector(dialect: Dialect, values: RankSeries, rates: RankSeries) -> ConnectorSample | None:
    """Return None for an engine that does not run the DualPath connector."""
    queue_bytes = values.total(dialect.connector_read_queue)
    if queue_bytes is None and values.total(dialect.connector_read_bytes) is None:
        return None
    bytes_per_s = rates.total(dialect.connector_read_bytes)
    busy = rates.total(dialect.connector_read_busy)
    reading = None
    if bytes_per_s is not None and busy is not None:
        reading = ReadActivity(bytes_per_s=bytes_per_s, busy=min(1, busy))
    return ConnectorSample(
        reading=reading,
        read_queue_bytes=queue_bytes,
        kept_bytes_per_s=rates.total(dialect.connector_kept_bytes),
        store_failures_per_s=rates.total(dialect.connector_store_failures),
        buffer_bytes={
            labels["state"]: size
            for labels, size in values.rows(dialect.connector_buffer)
            if labels.get("state") in get_args(BufferState)
        },
    )


def _looked_up_tokens_per_s(dialect: Dialect, values: RankSeries, rates: RankSeries) -> float | None:
    """Return the rate of prompt tokens at admission, or None unless the engine counts its hits then too."""
    if any(labels["name"] == HITS_AT_FIRST_TOKEN for labels, _ in values.rows(dialect.hits)):
        return None
    in_use = [each for each in (dialect.local_lookups, dialect.connector_lookups) if values.total(each)]
    lookup_rates = [rates.total(each) for each in in_use]
    return max((rate for rate in lookup_rates if rate is not None), default=None)


def _hits(
    dialect: Dialect, values: RankSeries, rates: RankSeries, tiers: dict[str, Tier]
) -> dict[Tier, float] | None:
    """Return the cached tokens a second, by tier."""
    hit_rates = rates.rows(dialect.hits)
    # Where no request was admitted since the last scrape, the tiers keep their shares since the start.
    tier_series = rates if rates.total(dialect.hit_tiers) else values
    weights = _by_tier(tier_series.rows(dialect.hit_tiers), tiers) or {}
    total_weight = sum(weights.values())
    if not hit_rates or not total_weight:
        return _by_tier(hit_rates, tiers)
    hits_per_s = sum(rate for _, rate in hit_rates)
    return {tier: hits_per_s * weight / total_weight for tier, weight in weights.items()}


def _by_tier(hit_rates: Rows, tiers: dict[str, Tier]) -> dict[Tier, float] | None:
    by_tier = defaultdict[Tier, float](float)
    for labels, rate in hit_rates:
        source = (
            labels.get("source") or labels.get("cache_source") or labels.get("cache_tier") or labels["name"]
        )
        tier = "storage" if source.startswith("storage_") else tiers.get(source, "unknown")
        by_tier[tier] += rate
    return by_tier or None
