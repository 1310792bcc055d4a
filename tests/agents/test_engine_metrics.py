"""Engines' series. A test that names a bug follows a public report."""

import json

import pytest

from agents.collectors.dialects import NAMES
from agents.collectors.engine import EngineReader
from agents.collectors.series import Scrape, parse
from benchmarks.ports import free_port
from tests.exporters import vllm
from tests.support import command


def ranks(*texts, reader=None):
    """After scrapes a second apart."""
    reader = reader or EngineReader(1)
    return [reader.read(Scrape(at, parse(text, NAMES))) for at, text in enumerate(texts)][-1]


def rising(template):
    return ranks(template.replace("N", "0"), template.replace("N", "1"))


@pytest.mark.parametrize(
    ("capture", "waiting", "capacity"),
    [
        ("vllm/vllm-2024-06-v0-excerpt", 0, 7281 * 16),
        ("vllm/vllm-2025-11-v1-full", 0, 2452 * 16),
        ("vllm/vllm-0.26.0-no-offload", 0, 1188352),
        ("vllm/vllm-0.26.0-offloading-connector", 0, 1188352),
        ("sglang/sglang-0.5.9-hicache", 0, 200000),
        ("sglang/sglang-0.5.16-hicache", 0, 200000),
        ("trtllm/trtllm-1.3.0rc23-v2-manager", None, 19958 * 32),
    ],
)
def test_real_captures(data, capture, waiting, capacity):
    (engine,) = ranks((data / f"telemetry/{capture}.prom").read_text())
    assert (engine.waiting, engine.kv_usage, engine.kv_capacity_tokens) == (waiting, 0, capacity)


def test_tensorrt_llm_s_host_blocks_do_not_count_as_free(data):
    (engine,) = ranks((data / "telemetry/trtllm/trtllm-1.3.0rc23-host-cache.prom").read_text())
    assert engine.kv_capacity_tokens * (1 - engine.kv_usage) == pytest.approx(19958 * 32, rel=1e-3)


@pytest.mark.parametrize(
    ("text", "usage"),
    [
        ("vllm:gpu_cache_usage_perc 0.3", 0.3),
        ("vllm:gpu_cache_usage_perc 0\nvllm:kv_cache_usage_perc 0.4", 0.4),
        ("vllm_kv_cache_usage_perc 0.4", 0.4),
        ("vllm:num_requests_running 1", None),
        ("vllm:num_requests_running 1\nvllm:kv_cache_usage_perc NaN", None),
    ],
)
def test_old_names_and_new_and_neither(text, usage):
    """inference-perf 277."""
    assert ranks(text)[0].kv_usage == usage


def test_capacity_in_tokens_wins_over_blocks():
    """vLLM 51163."""
    text = (
        'vllm:cache_config_info{block_size="4",num_gpu_blocks="10",kv_cache_size_tokens="2560",x="[a,b]"} 1'
    )
    assert ranks(text)[0].kv_capacity_tokens == 2560


def test_blocks_are_shared_out_among_ranks():
    line = 'vllm:cache_config_info{{engine="{}",block_size="16",num_gpu_blocks="200"}} 1\n'
    assert [each.kv_capacity_tokens for each in ranks(line.format(0) + line.format(1))] == [1600, 1600]


def test_of_several_api_servers_the_greatest_counts():
    """vLLM 28792."""
    text = "\n".join(
        f'vllm:num_requests_running{{engine="0",pid="{pid}"}} {5 * (pid == 3)}' for pid in range(8)
    )
    assert [each.running for each in ranks(text)] == [5]


def test_every_rank_is_read_whatever_their_order():
    """AIBrix 1614."""
    text = "\n".join(f'vllm:kv_cache_usage_perc{{engine="{rank}"}} {rank / 20}' for rank in (10, 2, 0))
    assert [(each.rank, each.kv_usage) for each in ranks(text)] == [(0, 0), (2, 0.1), (10, 0.5)]


def test_requests_that_wait_for_kv():
    stages = {"waiting_to_start": 3, "in_progress": 2, "completed_waiting": 9}
    text = "\n".join(f'vllm:num_requests_kv_fetch_by_stage{{stage="{k}"}} {v}' for k, v in stages.items())
    assert ranks(text)[0].loading == 5


def test_sglang_s_ranks_repeat_by_tp_but_not_by_dp():
    pairs = [(0, 0, 4), (0, 1, 4), (1, 2, 6), (1, 3, 6)]
    text = "\n".join(f'sglang:num_queue_reqs{{dp_rank="{dp}",tp_rank="{tp}"}} {n}' for dp, tp, n in pairs)
    assert [each.waiting for each in ranks(text)] == [4, 6]


@pytest.mark.parametrize("queues", [("bootstrap", "inflight"), ("prealloc", "infight")])
def test_sglang_s_backlog_includes_the_p_d_queues_and_each_priority_once(queues):
    text = 'sglang:num_queue_reqs{priority=""} 3\nsglang:num_queue_reqs{priority="1"} 2\n'
    assert (
        ranks(text + "\n".join(f"sglang:num_prefill_{name}_queue_reqs 10" for name in queues))[0].waiting
        == 23
    )


@pytest.mark.parametrize("no_priority", ['priority=""', 'job="stored by Prometheus"'])
def test_sglang_s_row_with_no_priority_is_a_total_only_in_a_gauge(no_priority):
    shares = [
        (f'{no_priority},is_streaming="true"', 1),
        ('priority="5",is_streaming="true"', 60),
        ('priority="5",is_streaming="false"', 9),
        ('priority="-1",is_streaming="true"', 30),
    ]
    counters = ["num_requests_total{", "prompt_tokens_total{", "generation_tokens_total{"]
    counters.append('cached_tokens_total{cache_source="host",')
    for name in "time_to_first_token_seconds", "inter_token_latency_seconds", "prompt_tokens_histogram":
        counters += [f'{name}_bucket{{le="+Inf",', f"{name}_sum{{"]

    def text(seconds):
        lines = [f"sglang:{name}{labels}}} {rate * seconds}" for name in counters for labels, rate in shares]
        lines += [f"sglang:num_running_reqs{{{no_priority}}} 7", 'sglang:num_running_reqs{priority="5"} 7']
        return "\n".join(lines)

    (engine,) = ranks(text(1), text(2))
    assert (engine.requests_per_s, engine.prompt_tokens_per_s, engine.generated_tokens_per_s) == (100,) * 3
    assert engine.hit_tokens_per_s == {"dram": 100}
    assert engine.first_token.bins == engine.tpot.bins == engine.prompt_lengths == [(0, None, 100)]
    assert (engine.first_token.sum_s, engine.running) == (100, 7)


def test_labels_that_prometheus_has_renamed_for_the_target_s_own():
    line = 'vllm:num_requests_running{{engine="vllm",exported_engine="{}"}} 3\n'
    assert [each.running for each in ranks(line.format(0) + line.format(1))] == [3, 3]
    total = 'sglang:num_queue_reqs{priority="gold"} 3\n'
    assert ranks(total + 'sglang:num_queue_reqs{priority="gold",exported_priority="1"} 3')[0].waiting == 3


@pytest.mark.parametrize(("engine_type", "loading"), [("decode", 4), ("prefill", None)])
def test_only_sglang_s_decode_says_how_many_wait_for_kv(engine_type, loading):
    text = f'sglang:num_decode_transfer_queue_reqs{{engine_type="{engine_type}"}} 4'
    assert ranks(text)[0].loading == loading


def test_sglang_s_prefill_gauge_stuck_at_zero_is_unknown():
    """SGLang 31495."""
    assert ranks('sglang:num_running_reqs{engine_type="prefill"} 0')[0].running is None
    assert ranks('sglang:num_running_reqs{engine_type="decode"} 0')[0].running == 0


def test_hits_by_tier_and_failures():
    (engine,) = rising("""vllm:prompt_tokens_cached_by_source_total{source="device"} N0
vllm:prompt_tokens_cached_by_source_total{source="disk"} N00
vllm:prompt_tokens_cached_by_source_total{source="p2p"} N
vllm:prefix_cache_hits_total N0000
vllm:prompt_tokens_created N000000
vllm:nixl_num_failed_transfers_total N
vllm:nixl_num_failed_notifications_total N""")
    assert engine.hit_tokens_per_s == {"hbm": 10, "storage": 100, "p2p": 1}
    assert (engine.failed_transfers_per_s, engine.prompt_tokens_per_s) == (1, None)


@pytest.mark.parametrize(
    ("series", "failures"),
    [
        ("mooncake_num_failed_transfers_total", 1),
        ("mooncake_num_failed_recvs_total", 1),
        ('mooncake_store_operation_total{operation="lookup_exists",status="error"}', 1),
        ('mooncake_store_operation_total{operation="load_get",status="partial_failure"}', 1),
        ('mooncake_store_operation_total{operation="lookup_lease",status="partial_failure"}', 0),
        ('mooncake_store_operation_total{operation="load_get",status="ok"}', 0),
        ('kv_offload_tiering_promotion_job_failures_total{tier="1:fs"}', 1),
        ('kv_offload_tiering_cascade_job_failures_total{tier="2:p2p"}', 1),
        ("nixl_num_declined_expired_reads_total", 1),
        ("hf3fs_num_failed_save_total", 1),
    ],
)
def test_each_of_vllm_s_connectors_counts_its_failures(series, failures):
    (engine,) = rising(f"vllm:nixl_num_failed_transfers_total 0\nvllm:{series} N")
    assert engine.failed_transfers_per_s == failures


TRTLLM_TOKENS = "trtllm_prompt_tokens_total N000\ntrtllm_prompt_cached_tokens_total N00\n"


def test_tensorrt_llm_s_cached_tokens_with_no_tier():
    assert rising(TRTLLM_TOKENS)[0].hit_tokens_per_s == {"unknown": 100}


@pytest.mark.parametrize("count", ["N0", "10"], ids=["admitting", "only finishing"])
def test_tensorrt_llm_s_cached_tokens_are_shared_among_the_tiers_of_all_ranks(count):
    tiers = [(0, "gpu"), (1, "gpu"), (1, "host"), (1, "disk")]
    line = 'trtllm_prompt_cache_hit_tokens_total{{dp_rank="{}",cache_tier="{}"}} {}\n'
    first, second = rising(TRTLLM_TOKENS + "".join(line.format(*each, count) for each in tiers))
    assert first.hit_tokens_per_s == {"hbm": 50, "dram": 25, "storage": 25}
    assert (first.prompt_tokens_per_s, second.hit_tokens_per_s) == (1000, None)


@pytest.mark.parametrize(
    ("counts", "looked_up"),
    [
        pytest.param({"prefix_cache_queries": 1100}, 1100, id="HBM's cache alone"),
        pytest.param({"external_prefix_cache_queries": 1100}, 1100, id="a connector alone"),
        pytest.param(
            {"prefix_cache_queries": 1100, "prefix_cache_hits": 256, "external_prefix_cache_queries": 844},
            1100,
            id="both",
        ),
        pytest.param({}, None, id="neither"),
    ],
)
def test_vllm_s_lookups_count_each_admitted_prompt_once(counts, looked_up):
    idle = dict.fromkeys(["prefix_cache_queries", "prefix_cache_hits", "external_prefix_cache_queries"], 0)

    def text(counters):
        return "\n".join(f"vllm:{name}_total {value}" for name, value in counters.items())

    assert ranks(text(idle), text(idle | counts))[0].looked_up_tokens_per_s == looked_up


def test_hits_that_vllm_counts_at_the_first_token_are_not_held_against_lookups():
    (engine,) = rising("""vllm:prompt_tokens_by_source_total{source="local_cache_hit"} N0
vllm:prefix_cache_queries_total N00""")
    assert (engine.hit_tokens_per_s, engine.looked_up_tokens_per_s) == ({"hbm": 10}, None)


def test_a_histogram_is_its_rise_since_the_last_scrape():
    (engine,) = rising("""vllm:time_to_first_token_seconds_bucket{le="0.5"} 5N
vllm:time_to_first_token_seconds_bucket{le="+Inf"} 7N0
vllm:time_to_first_token_seconds_sum N2""")
    assert engine.first_token.bins == [(0, 0.5, 1), (0.5, None, 9)]
    assert engine.first_token.sum_s == 10


def test_a_restart_is_counted_and_makes_no_spike():
    reader = EngineReader(1)
    assert ranks(vllm(requests=900), vllm(requests=4), reader=reader)[0].requests_per_s is None
    assert reader.restarts == 1


def test_one_engine_that_fails_hides_no_other(exporter):
    urls = exporter(vllm(waiting=7)).url, exporter("<html>").url, f"http://127.0.0.1:{free_port()}"
    found = json.loads(
        command("twinpath-agent", "sample", "--json", *(f"--engine={url}" for url in urls)).stdout
    )
    assert [engine["waiting"] for engine in found["engines"]] == [7]
    failures = [health["detail"] for health in found["collectors"].values() if health["state"] == "failed"]
    assert "serves no vLLM" in failures[0]
    assert "refused" in failures[1]


def under_ray(text, replica, separator="_"):
    """Return an engine's series as a Ray node exports them."""
    labels = f'{{Component="core_worker",ReplicaId="{replica}",WorkerId="w{replica}",engine="0"}} '
    return text.replace(" ", labels).replace("vllm:", f"ray_vllm{separator}")


RAY_SERIES = (
    "vllm:num_requests_running 7.0\nvllm:num_requests_waiting 3.0\nvllm:kv_cache_usage_perc 0.4\n"
    # Ray exports each counter a second time, as a gauge without the suffix.
    "vllm:generation_tokens_total N\nvllm:generation_tokens N\n"
)


@pytest.mark.parametrize("separator", ["_", ":"])
def test_vllm_under_ray(separator):
    (engine,) = rising(under_ray(RAY_SERIES, "a", separator) + 'ray_node_cpu_count{ip="node"} 8\n')
    assert (engine.running, engine.waiting, engine.kv_usage) == (7, 3, 0.4)
    assert engine.generated_tokens_per_s == 1


def test_the_replicas_on_one_ray_node_are_separate_engines():
    engines = rising(under_ray(RAY_SERIES, "a") + under_ray(RAY_SERIES.replace("0.4", "0.9"), "b"))
    assert [(each.rank, each.running, each.kv_usage) for each in engines] == [(0, 7, 0.4), (1, 7, 0.9)]
    assert [each.generated_tokens_per_s for each in engines] == [1, 1]


def test_outside_ray_serve_each_worker_is_an_engine():
    line = 'ray_vllm_kv_cache_usage_perc{{ReplicaId="",WorkerId="{}",engine="0"}} {}\n'
    text = line.format("a", 0.2) + line.format("b", 0.9) + "process_start_time_seconds 5"
    assert [each.kv_usage for each in ranks(text)] == [0.2, 0.9]


def test_sglang_under_ray():
    (engine,) = ranks('ray_sglang_num_running_reqs{ReplicaId="a"} 5')
    assert engine.running == 5
