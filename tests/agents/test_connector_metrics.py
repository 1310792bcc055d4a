"""The DualPath connector's series, from an engine's /metrics to a cluster's figures and its plan."""

import time
from contextlib import closing
from types import SimpleNamespace

import pytest

from agents.collectors.dialects import NAMES
from agents.collectors.engine import EngineReader
from agents.collectors.series import Scrape, parse
from agents.node import discovery
from agents.node.agent import NodeAgent
from agents.node.engines import EngineMonitor
from agents.node.host import HostMonitor
from agents.prometheus.client import PrometheusClient
from agents.prometheus.fleet import FleetReader
from agents.prometheus.target import SourceConfig
from tests.exporters import Exporter, prometheus
from tests.support import scenario_of
from twin.control.replan import PlanInputs, replan
from twin.specs.policy import Policy
from twin.specs.sample import NicSample
from twin.telemetry.cluster_state import ClusterState

READ_BYTES_PER_S = {"prefill": 1e8, "decode": 3e8}


def series(role, seconds, labels='model_name="m",engine="0"', queue_bytes=4e8, store_failures=0):
    """Return an engine's series after so many seconds, in half of which it has been reading."""
    counters = {
        "dualpath_read_bytes_total{%s}": READ_BYTES_PER_S[role],
        "dualpath_read_busy_seconds_total{%s}": 0.5,
        "dualpath_retained_fed_bytes_total{%s}": 5e7 if role == "decode" else 0,
        'dualpath_failures_total{%s,kind="peer"}': 0.001,
        'dualpath_failures_total{%s,kind="mismatch"}': 0.002,
        'dualpath_failures_total{%s,kind="missing_block"}': 7,
        'dualpath_failures_total{%s,kind="store_read"}': store_failures,
        'dualpath_failures_total{%s,kind="store_write"}': store_failures,
        'dualpath_read_seconds_bucket{%s,le="0.5"}': 2,
        'dualpath_read_seconds_bucket{%s,le="+Inf"}': 2,
        "dualpath_read_seconds_sum{%s}": 0.5,
        "prompt_tokens_total{%s}": 1000,
        "request_success_total{%s}": 2,
        'prompt_tokens_cached_by_source_total{%s,source="disk"}': 600,
        'prompt_tokens_cached_by_source_total{%s,source="p2p"}': 300,
    }
    gauges = {
        "num_requests_waiting{%s}": 0,
        "dualpath_read_queue_bytes{%s}": queue_bytes,
        'dualpath_buffer_bytes{%s,state="free"}': 5e8,
        'dualpath_buffer_bytes{%s,state="in_use"}': 2e8,
        'dualpath_buffer_bytes{%s,state="retained"}': 3e8,
    }
    values = {name: rate * seconds for name, rate in counters.items()} | gauges
    return {f"vllm:{name % labels}": value for name, value in values.items()}


def text(values):
    return "".join(f"{name} {value}\n" for name, value in values.items())


def watched(tmp_path, monkeypatch, seconds=6, nics=(), **options):
    """Run one node agent for each side, on a host with no NIC, with scrapes exactly a second apart."""
    state, clock = ClusterState(), SimpleNamespace(now=0)
    monkeypatch.setattr(
        "agents.node.engines.scrape", lambda url, names: Scrape(clock.now, parse(texts[url](), names))
    )
    texts, agents = {}, {}
    for port, role in enumerate(READ_BYTES_PER_S, 1):
        target = discovery.from_option(f"http://127.0.0.1:{port}", role)
        texts[target.address] = lambda role=role: text(series(role, clock.now, **options))
        agents[role] = NodeAgent(
            HostMonitor(role, role, str(tmp_path), [], None), EngineMonitor(role, [target], {}, 1)
        )
    for clock.now in range(1, seconds + 1):
        for role, agent in agents.items():
            sample = agent.sample("boot", clock.now, clock.now, 3)
            sample.nodes[0].nics = list(nics)
            state.add(role, sample, clock.now)
    return state


def assert_measured(status):
    assert status.read_bytes_per_s.known() == pytest.approx(READ_BYTES_PER_S)
    assert status.kept_bytes_per_s == pytest.approx(5e7)
    assert status.read_backlog_s.known() == pytest.approx({"prefill": 2, "decode": 2 / 3})
    assert [node.read_backlog_s for node in status.nodes] == pytest.approx([2, 2 / 3])
    assert [node.read_bytes_per_s for node in status.nodes] == pytest.approx([1e8, 3e8])
    assert status.storage_read_s.mean == pytest.approx(0.25)
    assert status.hit_rate_by_tier == pytest.approx({"storage": 0.6, "decode": 0.3})
    assert status.failed_transfers_per_s == pytest.approx(2 * 0.003)
    assert (status.buffer_use.decode, status.retained_bytes) == pytest.approx((0.2, 3e8))


def test_a_store_that_fails_is_the_diagnosis(tmp_path, monkeypatch):
    status = watched(tmp_path, monkeypatch, 12, queue_bytes=0, store_failures=0.5).status(12)
    assert status.store_failures_per_s == pytest.approx(2)
    assert status.diagnosis.cause == "failing_store"
    assert status.diagnosis.evidence == ["2 fail a second, against 2 requests"]


def test_a_host_with_no_storage_nic_has_its_reads_measured_and_steered_by(tmp_path, monkeypatch):
    state = watched(tmp_path, monkeypatch)
    assert_measured(state.status(6))
    cluster = scenario_of().cluster
    plan = replan(PlanInputs(cluster, Policy(preset="adaptive").switches(), 1), state, 6, None)
    assert plan.read_bytes_per_s == pytest.approx({"prefill": 2e8, "decode": 6e8})
    token_bytes = cluster.model.kv_bytes_per_token(cluster.kv_dtype)
    assert plan.alpha_tokens == pytest.approx(3 * 2e8 / token_bytes, abs=1)


def test_bytes_that_a_storage_nic_counts_too_are_counted_once(tmp_path, monkeypatch):
    nic = NicSample(name="eth0", role="storage", speed_bytes_per_s=8e8, rx_bytes_per_s=4e8)
    status = watched(tmp_path, monkeypatch, nics=[nic]).status(6)
    assert status.read_bytes_per_s.known() == pytest.approx(READ_BYTES_PER_S)
    assert (status.storage_nic_use.prefill, status.read_backlog_s.prefill) == pytest.approx((0.5, 0.5))


def test_with_no_backlog_the_diagnosis_needs_no_storage_nic(tmp_path, monkeypatch):
    assert watched(tmp_path, monkeypatch, queue_bytes=0).diagnosis(6).cause == "none"


def test_rates_are_unknown_until_the_second_scrape(tmp_path, monkeypatch):
    status = watched(tmp_path, monkeypatch, seconds=1).status(1)
    assert (status.read_bytes_per_s.prefill, status.kept_bytes_per_s, status.read_backlog_s.prefill) == (
        None,
    ) * 3


def test_without_the_connector_a_peers_tokens_are_not_taken_for_retained_kv():
    reader = EngineReader(1)
    for at in 1, 2:
        plain = {name: value for name, value in series("prefill", at).items() if "dualpath" not in name}
        [engine] = reader.read(Scrape(at, parse(text(plain), NAMES)))
    assert (engine.connector, engine.hit_tokens_per_s) == (None, {"storage": 600, "p2p": 300})


def test_an_engine_that_a_finder_lists_is_not_taken_to_be_on_the_agents_host(tmp_path):
    with closing(Exporter(lambda: text(series("prefill", time.monotonic())))) as engine:
        finders = {"list": lambda: [discovery.from_option(engine.url, "prefill")]}
        agent = NodeAgent(
            HostMonitor("a", "prefill", str(tmp_path), [], None), EngineMonitor("a", [], finders, 1)
        )
        sample = [agent.sample("boot", number, number, 3) for number in (1, 2, 3)][-1]
    assert sample.instances[0].engines[0].connector.reading
    assert (sample.reads, sample.nodes[0].read_queue_bytes) == ({}, None)


def test_the_prometheus_source_gives_the_same_figures(tmp_path):
    start, lines = int(time.time()) - 600, []
    for role in READ_BYTES_PER_S:
        labels = f'role="{role}",node="{role}",job="vllm",instance="{role}:8000",model_name="m",engine="0"'
        for seconds in range(0, 300, 15):
            lines += [(name, start + seconds, value) for name, value in series(role, seconds, labels).items()]
    past = "".join(f"{name} {value} {at}\n" for name, at, value in sorted(lines))
    with prometheus(tmp_path, past=past) as url:
        config = SourceConfig([(role, f'role="{role}"') for role in READ_BYTES_PER_S], [])
        source, state = FleetReader(PrometheusClient(url), config, "prometheus", 15), ClusterState()
        for at in range(start + 150, start + 200, 15):
            state.add("prometheus", source.sample(at), at)
    assert_measured(state.status(at))
    assert state.nodes["decode"].bandwidth.bytes_per_s == pytest.approx(6e8)
