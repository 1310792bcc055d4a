"""The cache curve of a scenario, or of a workload and a model."""

from collections import defaultdict
from collections.abc import Callable, Iterator, Mapping
from math import ceil, floor, log10
from typing import NamedTuple

from twin.analysis.cache_curve.hits import Hits
from twin.analysis.cache_curve.pace import PacedRequests, paced_requests
from twin.analysis.cache_curve.result import KNEE_SHARE, CacheCurve, CachePoint, Mark
from twin.cost.cache_capacity import cache_tokens
from twin.errors import InputError
from twin.models.attention.base import KvDtype
from twin.models.model import Model
from twin.specs.cache_sizing import CacheOptions
from twin.specs.cluster import BLOCK_TOKENS
from twin.specs.scenario import Scenario
from twin.specs.workload import Workload
from twin.units import share, size

STEPS_IN_A_DECADE = (1, 1.5, 2, 3, 5, 7)
MOST_DECADES = 5
FIRST_RISE = 0.02
"""The round sizes begin where a cache has this much more of the possible hits than one of a single prompt."""
SIGNIFICANT_DIGITS = 3
NOTABLE_SHARE_OF_HITS = 0.001
ROUNDING_ERROR_TOKENS = 1e-3
_SHARE_DONE_WHEN_READ = 0.6
_SHARE_DONE_WHEN_MEASURED = 0.8


class CachedWorkload(NamedTuple):
    """A curve needs only this much of a scenario."""

    workload: Workload
    model: Model
    kv_dtype: KvDtype = "bf16"
    seed: int = 0
    block_tokens: int = BLOCK_TOKENS


def cache_curve(
    subject: Scenario | CachedWorkload,
    options: CacheOptions | None = None,
    progress: Callable[[float], None] = lambda share_done: None,
) -> CacheCurve:
    """Return the hit rate against the cache's size. A scenario's curve also marks the sizes of its tiers."""
    options = options or CacheOptions()
    cached = _cached_workload(subject) if isinstance(subject, Scenario) else subject
    token_bytes = cached.model.kv_bytes_per_token(cached.kv_dtype)
    if not token_bytes:
        raise InputError("this model's KV does not grow with its tokens, so it has no prefix cache to size")
    tiers_gb = _tiers_gb(subject, token_bytes) if isinstance(subject, Scenario) else {}

    paced = paced_requests(cached.workload, options, cached.seed, cached.block_tokens)
    progress(_SHARE_DONE_WHEN_READ)
    hits = Hits(paced, cached.block_tokens)
    if not hits.mean_input_tokens:
        raise InputError("the workload's prompts have no tokens, so it has no hit rate")
    progress(_SHARE_DONE_WHEN_MEASURED)

    token_gb = token_bytes / 1e9
    working_set_gb = _rounded_up(hits.working_set_tokens * token_gb)
    knee_gb = _rounded_up(hits.smallest_hitting(KNEE_SHARE * hits.most_hit_tokens) * token_gb) or None
    marks = _marked_sizes({"knee": knee_gb, "working_set": working_set_gb, **tiers_gb}, options)
    sizes_gb = sorted({*_round_sizes_gb(hits, token_gb), *marks})
    requests_per_s = _requests_per_s(paced)
    points = []
    for size_gb in sizes_gb:
        points.append(_point(hits, size_gb, token_gb, requests_per_s, marks.get(size_gb, [])))
        progress(_SHARE_DONE_WHEN_MEASURED + (1 - _SHARE_DONE_WHEN_MEASURED) * len(points) / len(sizes_gb))
    assumptions = [*paced.notes, *_assumptions(cached, paced, hits)]
    if isinstance(subject, Scenario) and subject.faults:
        assumptions.append("The scenario's faults are left out.")
    return CacheCurve(
        kv_dtype=cached.kv_dtype,
        kv_bytes_per_token=token_bytes,
        requests=len(paced.timeline),
        input_tokens=int(paced.timeline.input_tokens.sum()),
        requests_per_s=requests_per_s,
        unlimited_hit_rate=hits.most_hit_tokens / hits.mean_input_tokens,
        working_set_gb=working_set_gb,
        knee_gb=knee_gb,
        distinct_gb=hits.distinct_tokens * token_gb if paced.steady_rates is None else None,
        curve=points,
        assumptions=assumptions,
    )


def _cached_workload(scenario: Scenario) -> CachedWorkload:
    cluster = scenario.cluster
    return CachedWorkload(
        scenario.workload, cluster.model, cluster.kv_dtype, scenario.seed, cluster.block_tokens
    )


def _tiers_gb(scenario: Scenario, token_bytes: int) -> dict[Mark, float | None]:
    """Return the distinct KV that each tier holds over the whole cluster. An unlimited store has no size."""
    hbm_tokens, dram_tokens, _ = cache_tokens(scenario.cluster, scenario.policy)
    store = scenario.cluster.store
    return {
        "hbm": round(hbm_tokens * token_bytes / 1e9, 1),
        "dram": round(dram_tokens * token_bytes / 1e9, 1),
        "store": store.capacity_gb if store else None,
    }


def _marked_sizes(sizes_gb: Mapping[Mark, float | None], options: CacheOptions) -> dict[float, list[Mark]]:
    marks = defaultdict[float, list[Mark]](list)
    for mark, size_gb in sizes_gb.items():
        if size_gb and size_gb > 0:
            marks[size_gb].append(mark)
    for size_gb in set(options.capacities_gb):
        marks[size_gb].append("asked")
    return marks


def _round_sizes_gb(hits: Hits, token_gb: float) -> list[float]:
    """Return round sizes that span the curve's rise, and at least the decade below its end."""
    last_gb = max(1, hits.working_set_tokens or hits.distinct_tokens) * token_gb
    floor_tokens = hits.mean_traffic(round(hits.mean_input_tokens)).read_tokens
    first_gb = hits.smallest_hitting(floor_tokens + FIRST_RISE * hits.most_hit_tokens) * token_gb or last_gb
    first_gb = min(last_gb / 10, max(first_gb, last_gb / 10**MOST_DECADES))
    decades = range(floor(log10(first_gb)), ceil(log10(last_gb)))
    sizes_gb = [float(f"{step}e{decade}") for decade in decades for step in STEPS_IN_A_DECADE]
    return [size_gb for size_gb in sizes_gb if first_gb <= size_gb < last_gb]


def _rounded_up(size_gb: float) -> float:
    if not size_gb:
        return 0
    exponent = floor(log10(size_gb)) + 1 - SIGNIFICANT_DIGITS
    return float(f"{ceil(size_gb / 10.0**exponent)}e{exponent}")


def _requests_per_s(paced: PacedRequests) -> float | None:
    if paced.steady_rates is not None:
        return float(paced.steady_rates.sum())
    return len(paced.timeline) / paced.duration_s if paced.duration_s else None


def _point(
    hits: Hits, size_gb: float, token_gb: float, requests_per_s: float | None, marks: list[Mark]
) -> CachePoint:
    capacity_tokens = floor(size_gb / token_gb + ROUNDING_ERROR_TOKENS)
    mean = hits.mean_traffic(capacity_tokens)
    peak = hits.peak_traffic(capacity_tokens)
    read_gb = mean.read_tokens * token_gb
    write_gb = mean.written_tokens * token_gb
    return CachePoint(
        capacity_gb=size_gb,
        hit_rate=mean.read_tokens / hits.mean_input_tokens,
        read_gb_per_request=read_gb,
        write_gb_per_request=write_gb,
        read_gb_per_s=read_gb * requests_per_s if requests_per_s else None,
        write_gb_per_s=write_gb * requests_per_s if requests_per_s else None,
        peak_read_gb_per_s=peak.read_tokens * token_gb if peak else None,
        peak_write_gb_per_s=peak.written_tokens * token_gb if peak else None,
        marks=marks,
    )


def _assumptions(cached: CachedWorkload, paced: PacedRequests, hits: Hits) -> Iterator[str]:
    if paced.steady_rates is None:
        yield "The cache starts empty."
    else:
        yield (
            "The load never ends, so the cache is always full, and a prefix is taken to meet the mean amount "
            "of other KV while it waits."
        )
    if hits.unexplained_hit_tokens > NOTABLE_SHARE_OF_HITS * hits.most_hit_tokens:
        yield (
            f"{share(hits.unexplained_hit_tokens, hits.most_hit_tokens)} of the hits are tokens that the "
            "same agent's previous turn did not store, as in a sub-agent's first turn. The workload does not "
            "say when they were computed, so they count as just used, which flatters small caches."
        )
    if any(part.observed for part in cached.workload.parts):
        yield (
            "Engines' histograms do not say when a prefix is used again, nor which misses a larger cache "
            "would have saved. So the curve ends at the observed hit rate; record a trace for the true one."
        )
    if state_bytes := cached.model.state_bytes_per_sequence(cached.kv_dtype):
        yield (
            f"A sequence of this model also has {size(state_bytes)} of fixed state, which a hit needs too. "
            "The sizes and the bandwidths leave that out."
        )
    yield from cached.model.warnings_with(cached.kv_dtype)
