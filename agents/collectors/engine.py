"""An inference engine's series, rank by rank."""

import re
from collections import defaultdict
from math import prod
from typing import get_args

from agents.collectors.dialects import CONNECTOR_TIERS, DIALECTS, TIERS, Dialect
from agents.collectors.histograms import Rows, bins_from, histogram_from
from agents.collectors.series import Labels, Scrape
from twin.specs.sample import BufferState, ConnectorSample, EngineSample, Histogram, ReadActivity, Tier

_REPEATING = {"pid", "tp_rank", "pp_rank", "moe_ep_rank"}
"""Series that differ only in these are copies of one figure, and some copies may be stuck at zero."""
_TERM = re.compile(r"(\w+)(?:\[(\w+)=(.*?)])?")


class Rank:
    """One rank's series, read by a dialect's expressions."""

    def __init__(self) -> None:
        self.values = defaultdict[str, dict[Labels, float]](dict)

    def rows(self, expression: str) -> Rows:
        for alternative in expression.split("|"):
            found = [
                (labels | {"name": name}, value)
                for name, label, wanted in _TERM.findall(alternative)
                for labels, value in self._totals(name)
                if not label or labels.get(label) in wanted.split(",")
            ]
            if found:
                return found
        return []

    def total(self, expression: str) -> float | None:
        rows = self.rows(expression)
        return sum(value for _, value in rows) if rows else None

    def histogram(self, expression: str, interval_s: float) -> Histogram | None:
        name = next((name for name in expression.split("|") if f"{name}_sum" in self.values), "")
        return histogram_from(self._totals(f"{name}_bucket"), self._totals(f"{name}_sum"), interval_s)

    def _totals(self, name: str) -> Rows:
        """With priority scheduling, SGLang gives a total beside each priority's share."""
        rows = [(dict(labels), value) for labels, value in self.values.get(name, {}).items()]
        return [row for row in rows if not row[0].get("priority")] or rows


class EngineReader:
    """Follows one address from scrape to scrape."""

    def __init__(self, interval_s: float) -> None:
        self.restarts = 0
        self._interval_s = interval_s
        self._before: Scrape | None = None

    def read(self, scrape: Scrape) -> list[EngineSample]:
        if (prefix := dialect_of(scrape)) is None:
            raise ValueError("it serves no vLLM, SGLang or TensorRT-LLM metrics")
        rates = self._before and scrape.rates_since(self._before)
        self.restarts += self._before is not None and rates is None
        self._before = scrape
        owners = {_rank(labels) for values in scrape.values.values() for labels in values}
        ranks = sorted(rank for rank in owners if rank is not None) or [0]
        now, rising = _by_rank(scrape, prefix, ranks), _by_rank(rates or Scrape(0, ()), prefix, ranks)
        return [self._sample(prefix, rank, now[rank], rising[rank], len(ranks)) for rank in ranks]

    def _sample(self, prefix: str, rank: int, now: Rank, rising: Rank, ranks: int) -> EngineSample:
        dialect, interval_s = DIALECTS[prefix], self._interval_s
        # SGLang's gauge of running requests was long stuck at zero on prefill.
        running = [
            value
            for labels, value in now.rows(dialect.running)
            if value or labels.get("engine_type") != "prefill"
        ]
        connector = _connector(dialect, now, rising)
        return EngineSample(
            rank=rank,
            waiting=now.total(dialect.waiting),
            loading=now.total(dialect.loading),
            running=sum(running) if running else None,
            kv_usage=max((value for _, value in now.rows(dialect.kv_usage) if value <= 1), default=None),
            kv_capacity_tokens=_capacity_tokens(now, ranks),
            requests_per_s=rising.total(dialect.requests),
            prompt_tokens_per_s=rising.total(dialect.prompt_tokens),
            generated_tokens_per_s=rising.total(dialect.generated_tokens),
            hit_tokens_per_s=_by_tier(rising.rows(dialect.hits), CONNECTOR_TIERS if connector else TIERS),
            preemptions_per_s=rising.total(dialect.preemptions),
            failed_transfers_per_s=rising.total(dialect.failed_transfers),
            first_token=rising.histogram(dialect.first_token, interval_s),
            tpot=rising.histogram(dialect.tpot, interval_s),
            storage_read=rising.histogram(dialect.storage_read, interval_s),
            prompt_lengths=bins_from(rising.rows(dialect.prompt_lengths), interval_s),
            output_lengths=bins_from(rising.rows(dialect.output_lengths), interval_s),
            connector=connector,
        )


def dialect_of(scrape: Scrape) -> str | None:
    return next((prefix for name in scrape.values if (prefix := name.partition("_")[0]) in DIALECTS), None)


def _rank(labels: Labels) -> int | None:
    return next(
        (int(value) for key, value in labels if key in ("engine", "dp_rank") and value.isdecimal()), None
    )


def _by_rank(scrape: Scrape, prefix: str, ranks: list[int]) -> dict[int, Rank]:
    """What no rank owns, such as SGLang's tokens, goes with the first; configuration goes with all."""
    found = {rank: Rank() for rank in ranks}
    for full_name, values in scrape.values.items():
        name = full_name.removeprefix(f"{prefix}_")
        for labels, value in values.items():
            rank, key = _rank(labels), frozenset(pair for pair in labels if pair[0] not in _REPEATING)
            for owner in [rank] if rank is not None else ranks if name.endswith("_info") else ranks[:1]:
                copies = found[owner].values[name]
                copies[key] = max(value, copies.get(key, 0))
    return found


def _capacity_tokens(rank: Rank, ranks: int) -> int | None:
    """The first known in full. vLLM's count of blocks is over all ranks, and wrong for hybrid models."""
    config = {key: text for labels, _ in rank.rows("cache_config_info") for key, text in labels.items()}
    for keys, sharing in (
        (["kv_cache_size_tokens"], 1),
        (["max_total_num_tokens"], 1),
        (["kv_cache_max_blocks", "kv_cache_tokens_per_block"], 1),
        (["num_pages", "page_size"], 1),
        (["num_gpu_blocks", "block_size"], ranks),
    ):
        factors = [
            int(config[key]) if config.get(key, "").isdecimal() else rank.total(key) or 0 for key in keys
        ]
        if all(factors):
            return int(prod(factors) // sharing)
    return None


def _connector(dialect: Dialect, now: Rank, rising: Rank) -> ConnectorSample | None:
    """Return None for an engine that does not run the DualPath connector."""
    queue_bytes = now.total(dialect.connector_read_queue)
    if queue_bytes is None and now.total(dialect.connector_read_bytes) is None:
        return None
    bytes_per_s = rising.total(dialect.connector_read_bytes)
    busy = rising.total(dialect.connector_read_busy)
    reading = None
    if bytes_per_s is not None and busy is not None:
        reading = ReadActivity(bytes_per_s=bytes_per_s, busy=min(1, busy))
    return ConnectorSample(
        reading=reading,
        read_queue_bytes=queue_bytes,
        kept_bytes_per_s=rising.total(dialect.connector_kept_bytes),
        store_failures_per_s=rising.total(dialect.connector_store_failures),
        buffer_bytes={
            labels["state"]: size
            for labels, size in now.rows(dialect.connector_buffer)
            if labels.get("state") in get_args(BufferState)
        },
    )


def _by_tier(rows: Rows, tier_of: dict[str, Tier]) -> dict[Tier, float] | None:
    tiers = defaultdict[Tier, float](float)
    for labels, rate in rows:
        source = labels.get("source") or labels.get("cache_source") or labels["name"]
        tiers["storage" if source.startswith("storage_") else tier_of.get(source, "unknown")] += rate
    return tiers or None
