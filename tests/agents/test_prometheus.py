"""Against a real Prometheus that holds an hour of a fleet, scraped every 30 seconds."""

import json
import time

import pytest

from agents.collectors.router import DYNAMO_TTFT
from agents.node.nic_roles import NicRule
from agents.prometheus.client import PrometheusClient, parse_selector
from agents.prometheus.fleet import FleetReader
from agents.prometheus.target import SourceConfig
from benchmarks.ports import free_port
from tests.exporters import prometheus
from tests.support import command
from twin import InputError
from twin.telemetry.cluster_state import ClusterState

SIDES = ["--prefill=pool=p", '--decode={pool="d"}', "--nic=mlx5_bond_0=storage"]


def series(pool, reads_per_s):
    """Each as a function of the seconds since the start. The engine restarts half way."""
    node, engine = (
        f'pool="{pool}",node="{pool}0"',
        f'pool="{pool}",job="vllm",instance="{pool}:8000",engine="0"',
    )
    port = f'{node},job="node",instance="{pool}:9100",device="mlx5_bond_0",port="1"'
    vllm = "ray_vllm_" if pool == "p" else "vllm:"  # The prefill engine runs under Ray.
    return {
        f"node_infiniband_port_data_received_bytes_total{{{port}}}": lambda t: reads_per_s * t,
        f"node_infiniband_rate_bytes_per_second{{{port}}}": lambda t: 50e9,
        f'DCGM_FI_DEV_GPU_UTIL{{{node},job="dcgm",instance="{pool}:9400",gpu="0"}}': lambda t: 35,
        f"{vllm}num_requests_waiting{{{engine}}}": lambda t: 40 * (pool == "p"),
        f"{vllm}request_success_total{{{engine}}}": lambda t: 5 * (t % 2700),
    }


@pytest.fixture(scope="module")
def fleet(tmp_path_factory):
    start, router = int(time.time()) - 3600, 'job="router",instance="r:80"'
    every = series("p", 46e9) | series("d", 1e9)
    every |= {f'ttft_bucket{{{router},le="{le}"}}': lambda t, n=n: n * t for le, n in (("2", 0), ("+Inf", 5))}
    every[f"ttft_sum{{{router}}}"] = lambda t: 15 * t
    front_end = 'job="dynamo",instance="f:80"'
    every[f'{DYNAMO_TTFT}_bucket{{{front_end},le="+Inf"}}'] = lambda t: 5 * t
    every[f"{DYNAMO_TTFT}_sum{{{front_end}}}"] = lambda t: 10 * t
    past = "".join(
        f"{name} {value(t)} {start + t}\n"
        for name, value in sorted(every.items())
        for t in range(0, 3900, 30)
    )
    with prometheus(tmp_path_factory.mktemp("prometheus"), past=past) as url:
        yield url


def test_once_prints_the_bottleneck_with_no_server(fleet):
    output = command("twinpath-agent", "prometheus", fleet, "--once", *SIDES).stdout
    assert output.startswith("The storage NICs on prefill are saturated.")
    assert "92%" in output


@pytest.mark.parametrize(
    ("options", "ttft_s"), [([], None), (["--router-ttft=ttft"], 3), (["--router=job=dynamo"], 2)]
)
def test_end_to_end_ttft_comes_only_from_a_named_router(fleet, options, ttft_s):
    status = json.loads(
        command("twinpath-agent", "prometheus", fleet, "--once", "--json", *SIDES, *options).stdout
    )
    assert (status["ttft_s"] and status["ttft_s"]["mean"]) == pytest.approx(ttft_s)
    assert status["read_bytes_per_s"] == pytest.approx({"prefill": 46e9, "decode": 1e9})
    assert [(node["name"], node["gpus"]) for node in status["nodes"]] == [("p0", 1), ("d0", 1)]


def test_steps_shorter_than_the_scrapes_hold_their_rates_and_a_restart_makes_no_spike(fleet):
    config = SourceConfig([("prefill", 'pool="p"')], [NicRule.parse("mlx5*=storage")])
    source, state, now = (
        FleetReader(PrometheusClient(fleet), config, "prometheus", 15),
        ClusterState(),
        int(time.time()),
    )
    aggregates = [state.add("p", source.sample(at), at) for at in range(now - 1200, now - 600, 15)]
    assert {round(each.pool("prefill").nodes.storage_bytes.value) for each in aggregates} == {46e9}
    assert {each.pool("prefill").engines.requests.value for each in aggregates} == {5, None}
    assert state.instances["prometheus-prefill-0"].restarts == 1


def test_selectors_that_match_nothing_say_so(fleet):
    result = command("twinpath-agent", "prometheus", fleet, "--once")
    assert result.returncode == 2
    assert "--prefill and --decode" in result.stderr


def test_a_prometheus_that_is_away():
    result = command("twinpath-agent", "prometheus", f"http://127.0.0.1:{free_port()}", "--once")
    assert (result.returncode, "cannot reach" in result.stderr) == (2, True)


def test_a_selector_is_only_ever_a_selector():
    assert parse_selector("role=prefill,job=~vllm.*") == 'role="prefill",job=~"vllm.*"'
    with pytest.raises(InputError, match="not a label selector"):
        parse_selector('a="b"} or up{a="c"')


def test_a_node_that_does_not_answer_is_lost_and_one_that_is_no_longer_listed_has_left(tmp_path):
    start = int(time.time()) - 1200
    lines = []
    for name in "up", "node_infiniband_port_data_received_bytes_total":
        for node in "stays", "dies", "leaves":
            labels = f'pool="p",node="{node}",job="node",instance="{node}:9100"'
            for t in range(0, 900, 15):
                answers = node == "stays" or t < 300
                if name == "up" and (answers or node == "dies"):
                    lines.append(f"up{{{labels}}} {int(answers)} {start + t}\n")
                elif name != "up" and answers:
                    lines.append(f'{name}{{{labels},device="mlx5_0",port="1"}} {1e9 * t} {start + t}\n')

    state = ClusterState()
    with prometheus(tmp_path, past="".join(lines)) as url:
        source = FleetReader(PrometheusClient(url), SourceConfig([("prefill", 'pool="p"')], []), "p", 15)
        for at in range(start + 60, start + 900, 15):
            state.add("p", source.sample(at), at)
    assert set(state.nodes) == {"stays", "dies"}
    assert state.diagnosis(at).summary == "The node dies is lost."


def test_a_router_that_stops_answering_is_reported_so_that_its_silence_is_not_taken_for_no_traffic(tmp_path):
    start = int(time.time()) - 1200
    router = 'job="router",instance="r:80"'
    lines = [f'ttft_bucket{{{router},le="+Inf"}} 7 {start + t}\n' for t in range(0, 300, 15)]
    lines += [f"ttft_sum{{{router}}} 7 {start + t}\n" for t in range(0, 300, 15)]
    lines += [f"up{{{router}}} {int(t < 300)} {start + t}\n" for t in range(0, 600, 15)]
    config = SourceConfig([("prefill", 'pool="p"')], [], router_histogram="ttft")
    with prometheus(tmp_path, past="".join(lines)) as url:
        source = FleetReader(PrometheusClient(url), config, "p", 15)
        states = [source.sample(start + t).collectors["router"].state for t in range(270, 345, 15)]
    assert states == ["ok", "ok", "failed", "failed", "failed"]
