"""The names that each engine gives its metrics. To read another engine, add an entry to `DIALECTS`.

A dialect gives an expression for each figure. Its names leave out the engine's prefix, such as `vllm:`.

    a|b                  a if the engine serves it, and otherwise b
    a+b                  the sum of those that the engine serves
    a[label=one,other]   the series of a whose label has one of these values; several such filters may follow
"""

import re
from dataclasses import astuple, dataclass

from agents.collectors.histograms import histogram_names
from agents.collectors.router import DYNAMO_CLIENTS, DYNAMO_TTFT
from agents.collectors.series import PROCESS_START
from twin.specs.sample import Tier

TERM = re.compile(r"(\w+)((?:\[.*?])*)")
"""A term of an expression is a name and its filters."""
FILTER = re.compile(r"\[(\w+)=(.*?)]")
"""A filter is a label and its wanted values."""
DYNAMO = "dynamo"
"""A Dynamo worker serves these few series of its own, beside any that it passes on from its engine."""


@dataclass(frozen=True)
class Dialect:
    """An expression is empty if the engine has no such figure."""

    waiting: str
    running: str
    kv_usage: str
    requests: str
    loading: str = ""
    """A loading request is a waiting one whose KV has yet to arrive."""
    prompt_tokens: str = "prompt_tokens_total"
    generated_tokens: str = "generation_tokens_total"
    preemptions: str = ""
    failed_transfers: str = ""
    hits: str = ""
    """A term's tier is in `TIERS`, by its `source` label or else its name."""
    hit_tiers: str = ""
    """If `hits` names no tier, these series say how the hits are shared among the tiers."""
    local_lookups: str = ""
    connector_lookups: str = ""
    """Each of these two counts whole prompts at admission, but only while its cache is in use."""
    capacity: str = "cache_config_info"
    first_token: str = "time_to_first_token_seconds"
    tpot: str = (
        "request_time_per_output_token_seconds|inter_token_latency_seconds|time_per_output_token_seconds"
    )
    storage_read: str = ""
    prompt_lengths: str = ""
    output_lengths: str = ""
    connector_read_bytes: str = ""
    connector_read_busy: str = ""
    connector_read_queue: str = ""
    connector_kept_bytes: str = ""
    connector_buffer: str = ""
    connector_store_failures: str = ""


DIALECTS = {
    "vllm": Dialect(
        waiting="num_requests_waiting",
        running="num_requests_running",
        loading="num_requests_kv_fetch_by_stage[stage=waiting_to_start,in_progress]"
        "|num_requests_waiting_by_reason[reason=deferred]",
        kv_usage="kv_cache_usage_perc|gpu_cache_usage_perc",
        requests="request_success_total",
        preemptions="num_preemptions_total",
        failed_transfers="nixl_num_failed_transfers_total+nixl_num_declined_expired_reads_total"
        "+mooncake_num_failed_transfers_total+mooncake_num_failed_recvs_total"
        "+mooncake_store_operation_total[status=error]"
        # A lookup also ends as a partial failure when it only finds that a key has been evicted.
        "+mooncake_store_operation_total[status=partial_failure][operation=load_get,save_put]"
        "+kv_offload_tiering_promotion_job_failures_total+kv_offload_tiering_cascade_job_failures_total"
        "+hf3fs_num_failed_load_total+hf3fs_num_failed_save_total"
        "+dualpath_failures_total[kind=peer,mismatch]",
        hits="prompt_tokens_cached_by_source_total"
        "|prompt_tokens_by_source_total[source=local_cache_hit,external_kv_transfer]"
        "|prefix_cache_hits_total+external_prefix_cache_hits_total"
        "|gpu_prefix_cache_hits_total",
        local_lookups="prefix_cache_queries_total|gpu_prefix_cache_queries_total",
        # A connector is asked only about the tokens that missed in HBM.
        connector_lookups="prefix_cache_hits_total+external_prefix_cache_queries_total",
        storage_read="dualpath_read_seconds"
        "|hf3fs_load_duration_seconds|kv_offload_tiering_promotion_latency_seconds",
        prompt_lengths="request_prompt_tokens_bucket",
        output_lengths="request_generation_tokens_bucket",
        connector_read_bytes="dualpath_read_bytes_total",
        connector_read_busy="dualpath_read_busy_seconds_total",
        connector_read_queue="dualpath_read_queue_bytes",
        connector_kept_bytes="dualpath_retained_fed_bytes_total",
        connector_store_failures="dualpath_failures_total[kind=store_read,store_write]",
        connector_buffer="dualpath_buffer_bytes",
    ),
    "sglang": Dialect(
        waiting="num_queue_reqs+num_prefill_bootstrap_queue_reqs+num_prefill_prealloc_queue_reqs"
        "+num_prefill_inflight_queue_reqs+num_prefill_infight_queue_reqs"
        "+num_decode_prealloc_queue_reqs+num_decode_transfer_queue_reqs",
        running="num_running_reqs",
        loading="num_decode_transfer_queue_reqs[engine_type=decode]",
        kv_usage="token_usage",
        requests="num_requests_total",
        preemptions="num_retracted_requests_total",
        failed_transfers="num_bootstrap_failed_reqs_total+num_transfer_failed_reqs_total",
        hits="cached_tokens_total",
        capacity="max_total_num_tokens|cache_config_info",
        prompt_lengths="prompt_tokens_histogram_bucket",
        output_lengths="generation_tokens_histogram_bucket",
    ),
    "trtllm": Dialect(
        waiting="num_requests_waiting",
        running="num_requests_running",
        kv_usage="kv_cache_utilization",
        requests="request_success_total",
        # The first is counted with the prompt tokens, as a request ends. The second is counted at admission.
        hits="prompt_cached_tokens_total|prompt_cache_hit_tokens_total",
        hit_tiers="prompt_cache_hit_tokens_total",
        capacity="kv_cache_max_blocks|kv_cache_tokens_per_block",
    ),
    DYNAMO: Dialect(
        waiting="",
        # A worker's other endpoints serve the router's queries, and no prompts.
        running="component_inflight_requests[dynamo_endpoint=generate]",
        kv_usage="component_gpu_cache_usage_percent|component_kvstats_gpu_cache_usage_percent",
        requests="component_requests_total[dynamo_endpoint=generate]",
        prompt_tokens="",
        generated_tokens="",
        capacity="",
        first_token="",
        tpot="",
    ),
}

TIMES_PREFILL_ON_DECODE = {"sglang"}
"""Both sides of these engines get a request at once. Prefill records no TTFT, and decode's includes it."""

OF_THE_WHOLE_INSTANCE = {"prompt_cache_hit_tokens_total"}
"""These series name a rank, but are read beside counts that name none."""

HITS_AT_FIRST_TOKEN = "prompt_tokens_by_source_total"
"""vLLM counts these hits together with its prompt tokens. It counts all of its others at admission."""

TIERS: dict[str, Tier] = {
    "device": "hbm",
    "gpu": "hbm",
    "local_cache_hit": "hbm",
    "prefix_cache_hits_total": "hbm",
    "gpu_prefix_cache_hits_total": "hbm",
    "host": "dram",
    "p2p": "p2p",
    "disk": "storage",
    "storage": "storage",
}
CONNECTOR_TIERS: dict[str, Tier] = TIERS | {"p2p": "decode"}
"""The connector's `p2p` is KV that decode retained. Without it, a peer may have read that KV from storage."""


def _series_names() -> frozenset[str]:
    """Return the full name of every series that a dialect reads."""
    # A front end's series are read only to tell it from a worker.
    names = {PROCESS_START, DYNAMO_CLIENTS, f"{DYNAMO_TTFT}_sum"}
    for prefix, dialect in DIALECTS.items():
        for expression in astuple(dialect):
            for name, _ in TERM.findall(expression):
                full_name = f"{prefix}_{name}"
                is_histogram = name.endswith("_seconds")
                names |= histogram_names(full_name) if is_histogram else {full_name}
    return frozenset(names)


NAMES = _series_names()
