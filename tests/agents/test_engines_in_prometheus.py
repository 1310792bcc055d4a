"""Engines' series as a real Prometheus returns them: with its targets' labels, and with no empty label."""

import json
import time

import pytest

from tests.exporters import prometheus
from tests.support import command

PREFILL = 'job="sglang",instance="p:80",role="prefill",engine_type="prefill"'
DECODE = 'job="sglang",instance="d:80",role="decode",engine_type="decode"'
WORKER = 'job="dynamo",instance="w:81",role="colocated",dynamo_component="backend"'
EFA = 'job="node",instance="p:9100",role="prefill",device="rdmap79s0",port="1"'
GAUGES = {
    f"sglang:num_queue_reqs{{{PREFILL}}}": 7,
    f'sglang:num_queue_reqs{{{PREFILL},priority="5"}}': 7,
    f'dynamo_component_gpu_cache_usage_percent{{{WORKER},dp_rank="0"}}': 0.4,
    f"node_infiniband_rate_bytes_per_second{{{EFA}}}": 12.5e9,
}
RATES = {
    f"sglang:num_requests_total{{{PREFILL}}}": 1,
    f'sglang:num_requests_total{{{PREFILL},priority="5"}}': 99,
    f'sglang:time_to_first_token_seconds_bucket{{{DECODE},le="+Inf"}}': 1,
    f'sglang:time_to_first_token_seconds_bucket{{{DECODE},le="+Inf",priority="5"}}': 99,
    f"sglang:time_to_first_token_seconds_sum{{{DECODE}}}": 105,
    f'sglang:time_to_first_token_seconds_sum{{{DECODE},priority="5"}}': 495,
    f'dynamo_component_requests_total{{{WORKER},dynamo_endpoint="generate"}}': 20,
    f"node_infiniband_port_data_received_bytes_total{{{EFA}}}": 12e9,
}


def test_an_sglang_pair_with_priorities_a_dynamo_worker_and_an_efa_port(tmp_path):
    start = int(time.time()) - 600
    past = "".join(
        f"{name} {GAUGES.get(name, 0) + RATES.get(name, 0) * seconds} {start + seconds}\n"
        for name in sorted(GAUGES | RATES)
        for seconds in range(0, 900, 30)
    )
    with prometheus(tmp_path, past=past) as url:
        result = command("twinpath-agent", "prometheus", url, "--once", "--json", "--nic=rdmap*=storage")
    status = json.loads(result.stdout)
    assert (status["waiting"]["prefill"], status["kv_usage"]["colocated"]) == pytest.approx((7, 0.4))
    assert (status["requests_per_s"], status["engine_ttft_s"]["mean"]) == pytest.approx((120, 6))
    assert status["read_bytes_per_s"]["prefill"] == pytest.approx(12e9)
    assert status["storage_nic_use"]["prefill"] is None
    assert "EFA's speed is unknown" in result.stderr
