"""An aggregate is stored as one flat JSON object of numbers. Only this module knows its keys.

    "prefill.waiting"     a sum of a pool; the prefix is the role, or `other` for the colocated pool
    "class:people.ttft"   a sum of the workload class `people`
    "queued_reads"        a sum of the whole cluster, which has no prefix
    "prefill.hit"         a ratio's numerator
    "prefill.hit/"        and its denominator
    "ttft"                the sum of a histogram's values
    "ttft|0.1|0.2"        and the count of its bin from 0.1 to 0.2

A quantity that is unknown has no key. Rollups are kept for over a year, so a key must never change.
"""

from functools import lru_cache
from typing import Annotated, NamedTuple, get_args

from pydantic import PlainSerializer, PlainValidator

from twin.specs.roles import Role
from twin.specs.sample import Phase, Tier, WaitReason
from twin.telemetry.aggregates import ClassAggregate, ClusterAggregate, PoolAggregate
from twin.telemetry.sums import HistogramSum, RatioSum, Sum

FlatAggregate = dict[str, float]
_Quantity = Sum | RatioSum | HistogramSum

_CLUSTER_PREFIX = ""
_CLASS_MARK = "class:"
_PREFIX_BY_ROLE: dict[Role, str] = {"prefill": "prefill.", "decode": "decode.", "colocated": "other."}
"""The first release stored engines that report no role as `other`, and those are colocated."""
_ROLE_BY_PREFIX = {prefix: role for role, prefix in _PREFIX_BY_ROLE.items()}
_PHASE_KEYS = {f"phase_{phase}": phase for phase in get_args(Phase)}
_QUEUE_KEYS = {f"queued_{reason}": reason for reason in get_args(WaitReason)}
_TIER_KEYS = {f"hit_{tier}": tier for tier in get_args(Tier)}


def _cluster_quantities(cluster: ClusterAggregate) -> dict[str, _Quantity]:
    return {
        "ttft": cluster.ttft_s,
        "tpot": cluster.tpot_s,
        "ttft_at_decode": cluster.ttft_at_decode_s,
        "steered": cluster.steered_s,
        **{key: cluster.ttft_phases_s[phase] for key, phase in _PHASE_KEYS.items()},
        **{key: cluster.queued[reason] for key, reason in _QUEUE_KEYS.items()},
    }


def _class_quantities(workload_class: ClassAggregate) -> dict[str, _Quantity]:
    return {
        "requests": workload_class.requests,
        "prompt_tokens": workload_class.prompt_tokens,
        "output_tokens": workload_class.output_tokens,
        "ttft": workload_class.ttft_s,
        "tpot": workload_class.tpot_s,
    }


def _pool_quantities(pool: PoolAggregate) -> dict[str, _Quantity]:
    return {
        "nodes": pool.nodes.count,
        "storage_bytes": pool.nodes.storage_bytes,
        "storage_use": pool.nodes.storage_nic_use,
        "compute_bytes": pool.nodes.compute_bytes,
        "compute_use": pool.nodes.compute_nic_use,
        "read_backlog": pool.nodes.read_backlog_s,
        "kept_bytes": pool.nodes.kept_bytes,
        "reads_in_flight": pool.nodes.reads_in_flight,
        "gpu_busy": pool.nodes.gpu_busy,
        "engines": pool.engines.count,
        "waiting": pool.engines.waiting,
        "loading": pool.engines.loading,
        "running": pool.engines.running,
        "kv_usage": pool.engines.kv_usage,
        "requests": pool.engines.requests,
        "prompt_tokens": pool.engines.prompt_tokens,
        "generated_tokens": pool.engines.generated_tokens,
        "preemptions": pool.engines.preemptions,
        "failed_transfers": pool.engines.failed_transfers,
        "hit": pool.engines.hit_rate,
        **{key: pool.engines.hit_tokens_by_tier[tier] for key, tier in _TIER_KEYS.items()},
        "first_token": pool.engines.first_token_s,
        "tpot": pool.engines.tpot_s,
        "storage_read": pool.engines.storage_read_s,
        "prompt_lengths": pool.engines.prompt_lengths,
        "output_lengths": pool.engines.output_lengths,
        "connector_read_bytes": pool.connectors.read_bytes,
        "connector_backlog": pool.connectors.read_backlog_s,
        "connector_kept_bytes": pool.connectors.kept_bytes,
        "retained_bytes": pool.connectors.retained_bytes,
        "buffer_use": pool.connectors.buffer_use,
        "store_failures": pool.connectors.store_failures,
        "restarts": pool.restarts,
        "asked_bytes": pool.asked_bytes,
    }


def encode_aggregate(aggregate: ClusterAggregate) -> FlatAggregate:
    flat: FlatAggregate = {}
    for name, quantity in _cluster_quantities(aggregate).items():
        _write(flat, name, quantity)
    for role, pool in aggregate.pools.items():
        for name, quantity in _pool_quantities(pool).items():
            _write(flat, _PREFIX_BY_ROLE[role] + name, quantity)
    for class_name, workload_class in aggregate.classes.items():
        for name, quantity in _class_quantities(workload_class).items():
            _write(flat, f"{_CLASS_MARK}{class_name}.{name}", quantity)
    return flat


def _write(flat: FlatAggregate, key: str, quantity: _Quantity) -> None:
    if isinstance(quantity, Sum):
        if quantity.value is not None:
            flat[key] = quantity.value
    elif isinstance(quantity, RatioSum):
        if quantity.numerator is not None:
            flat[key] = quantity.numerator
            flat[key + "/"] = quantity.denominator
    else:
        if quantity.sum_s is not None:
            flat[key] = quantity.sum_s
        for edges, count in quantity.counts.items():
            flat[key + _bin_suffix(edges)] = count


@lru_cache(maxsize=4096)
def _bin_suffix(edges: tuple[float, float]) -> str:
    low, high = edges
    return f"|{low:.3g}|{high:.3g}"


class _ParsedKey(NamedTuple):
    prefix: str
    name: str
    is_denominator: bool
    bin_edges: tuple[float, float] | None


@lru_cache(maxsize=4096)
def _parse(key: str) -> _ParsedKey:
    bin_edges = None
    if "|" in key:
        key, low, high = key.split("|")
        bin_edges = (float(low), float(high))
    role, dot, name = key.rpartition(".")
    return _ParsedKey(role + dot, name.removesuffix("/"), name.endswith("/"), bin_edges)


def decode_aggregate(flat: FlatAggregate) -> ClusterAggregate:
    """Rebuild an aggregate. A key that this release does not know is passed over."""
    aggregate = ClusterAggregate()
    quantities_by_prefix: dict[str, dict[str, _Quantity]] = {}
    for key, value in flat.items():
        prefix, name, is_denominator, bin_edges = _parse(key)
        if prefix not in quantities_by_prefix:
            quantities_by_prefix[prefix] = _quantities_under(prefix, aggregate)
        quantity = quantities_by_prefix[prefix].get(name)
        if isinstance(quantity, HistogramSum):
            if bin_edges:
                quantity.counts[bin_edges] = value
            else:
                quantity.sum_s = value
        elif isinstance(quantity, RatioSum):
            if is_denominator:
                quantity.denominator = value
            else:
                quantity.numerator = value
        elif isinstance(quantity, Sum):
            quantity.value = value
    return aggregate


def _quantities_under(prefix: str, aggregate: ClusterAggregate) -> dict[str, _Quantity]:
    if prefix == _CLUSTER_PREFIX:
        return _cluster_quantities(aggregate)
    if prefix in _ROLE_BY_PREFIX:
        return _pool_quantities(aggregate.pool(_ROLE_BY_PREFIX[prefix]))
    if prefix.startswith(_CLASS_MARK):
        return _class_quantities(aggregate.classes[prefix.removeprefix(_CLASS_MARK).removesuffix(".")])
    return {}


StorableAggregate = Annotated[
    ClusterAggregate, PlainValidator(decode_aggregate), PlainSerializer(encode_aggregate)
]
"""A Pydantic field of this type holds a `ClusterAggregate`, and is read and written in the flat form."""
