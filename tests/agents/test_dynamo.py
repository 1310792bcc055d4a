"""Dynamo's series, with the names and labels that the front end and the workers of its 1.6.1 serve."""

import pytest

from agents.collectors.dialects import NAMES
from agents.collectors.engine import EngineReader, engine_prefix
from agents.collectors.router import RouterReader, merge_router_samples, router_names
from agents.collectors.series import Scrape, parse
from tests.agents.test_engine_metrics import ranks, rising
from twin.specs.sample import Sample
from twin.telemetry.cluster_state import ClusterState

IDLE_FRONT_END = "dynamo_frontend_disconnected_clients 0\n"
FRONT_END = f"""{IDLE_FRONT_END}dynamo_frontend_inflight_requests{{model="m"}} 27
dynamo_frontend_queued_requests{{model="m"}} 26
dynamo_frontend_router_queue_pending_requests{{model="m",policy_class="default",worker_type="decode"}} 1
dynamo_frontend_router_queue_pending_requests{{model="m",policy_class="default",worker_type="prefill"}} 24
dynamo_frontend_time_to_first_token_seconds_bucket{{model="m",le="4.3"}} N0
dynamo_frontend_time_to_first_token_seconds_bucket{{model="m",le="+Inf"}} N0
dynamo_frontend_time_to_first_token_seconds_sum{{model="m"}} N5
dynamo_frontend_inter_token_latency_seconds_bucket{{model="m",le="0.023"}} N000
dynamo_frontend_inter_token_latency_seconds_bucket{{model="m",le="+Inf"}} N000
dynamo_frontend_inter_token_latency_seconds_sum{{model="m"}} N0
"""


def worker(component="backend"):
    own = f'dynamo_component="{component}",dynamo_namespace="dynamo",worker_id="9180ea52b894f2e7"'
    return f"""dynamo_component_inflight_requests{{{own},dynamo_endpoint="generate"}} 9
dynamo_component_inflight_requests{{{own},dynamo_endpoint="worker_kv_query_source_916bfdce37538"}} 1
dynamo_component_requests_total{{{own},dynamo_endpoint="generate"}} N0
dynamo_component_requests_total{{{own},dynamo_endpoint="worker_kv_query_source_916bfdce37538"}} N
dynamo_component_gpu_cache_usage_percent{{{own},dp_rank="0"}} 0.4
dynamo_component_gpu_cache_usage_percent{{{own},dp_rank="1"}} 0.6
"""


def figures(engines):
    return [(each.waiting, each.running, each.kv_usage, each.requests_per_s) for each in engines]


def routed(template, histogram_name=None):
    """Return a router's sample after two scrapes, a second apart."""
    reader = RouterReader(histogram_name, 1)
    names = router_names(histogram_name)
    return [reader.sample(Scrape(at, parse(template.replace("N", str(at)), names))) for at in (0, 1)][-1]


def test_a_worker_alone_gives_what_it_knows():
    assert figures(rising(worker())) == [(None, 9, 0.4, 10), (None, None, 0.6, None)]


def test_the_engine_s_own_series_win_and_nothing_counts_twice():
    engine = """vllm:num_requests_waiting{engine="0"} 2
vllm:num_requests_running{engine="0"} 7
vllm:kv_cache_usage_perc{engine="0"} 0.5
vllm:request_success_total{engine="0"} N00
"""
    assert figures(rising(worker() + engine)) == [(2, 7, 0.5, 100)]


def test_the_worker_fills_in_what_its_engine_leaves_out():
    engines = rising(worker() + "trtllm_request_success_total N00\n")
    assert figures(engines) == [(None, 9, 0.4, 100), (None, None, 0.6, None)]


@pytest.mark.parametrize(("component", "role"), [("prefill", "prefill"), ("backend", None)])
def test_a_worker_s_role_is_its_component_s(component, role):
    reader = EngineReader(1)
    ranks(worker(component).replace("N", "0"), reader=reader)
    assert reader.role == role


def test_neither_a_front_end_nor_a_router_is_an_engine():
    assert engine_prefix(Scrape(0, parse(worker("router"), NAMES))) is None
    with pytest.raises(ValueError, match="give it as --router"):
        rising(FRONT_END + worker())


def test_front_ends_give_the_latencies_and_only_the_queue_that_no_engine_holds():
    together = merge_router_samples([routed(FRONT_END), routed(FRONT_END), routed(IDLE_FRONT_END)])
    state = ClusterState()
    for at in range(1, 40):
        instances = [{"name": "c0", "engines": [{"waiting": 0, "running": 1, "requests_per_s": 1}]}]
        sample = Sample(
            boot_id="b", sequence=at, taken_at=at, interval_s=1, instances=instances, **together._asdict()
        )
        state.add("agent", sample, at)
    status = state.status(39)
    assert (status.ttft_s.mean, status.tpot_s.mean, status.queued) == pytest.approx((1, 0.01, 50))
    assert status.diagnosis.summary.startswith("Requests queue at the router")


def test_another_router_s_histogram_must_be_named():
    text = 'mine_bucket{le="+Inf"} N\nmine_sum N0\n'
    assert routed(text, "mine").ttft.sum_s == 10
    with pytest.raises(ValueError, match="--router-ttft"):
        routed(text)
    with pytest.raises(ValueError, match="no histogram named other"):
        routed(FRONT_END, "other")
