"""The agents give each engine one role, or none, and never choose silently between two."""

import json
import time

import pytest

from agents.node import discovery
from agents.node.agent import NodeAgent
from agents.node.engines import EngineMonitor
from agents.twin_agent import _needs_restart
from tests.exporters import prometheus, vllm
from tests.support import command
from twin.specs.definition import ClusterDefinition

POOL = {"nodes": 1, "hardware": "hgx-h200"}
COLOCATED = {"model": "qwen2.5-32b", "colocated": POOL, "storage": "none"}
PAIRS_WITH_NO_STORE = {"model": "qwen2.5-32b", "prefill": POOL, "decode": POOL, "storage": "none"}


def sample_of(targets, discoverers=None):
    agent = NodeAgent(host=None, engines=EngineMonitor("host", targets, discoverers or {}, 1))
    agent.sample("boot", 1, 0, wait_s=5)  # What is discovered is scraped from the next sample on.
    return agent.sample("boot", 2, 1, wait_s=5)


@pytest.mark.parametrize(
    ("label", "role"),
    [("Colocated", "colocated"), ("both", "colocated"), ("prefill-decode", "colocated"), ("kv_both", None)],
)
def test_a_file_sd_label_gives_a_role(write, label, role):
    path = write("engines.json", json.dumps([{"targets": ["127.0.0.1:1"], "labels": {"role": label}}]))
    assert [target.role for target in discovery.from_file(path, None)] == [role]


@pytest.mark.parametrize(
    ("engine_type", "role"), [("prefill", "prefill"), ("decode", "decode"), ("unified", None)]
)
def test_sglang_says_its_own_role(exporter, engine_type, role):
    engine = exporter(f'sglang:token_usage{{engine_type="{engine_type}"}} 0.5\n')
    assert [each.role for each in sample_of([discovery.from_option(engine.url, None)]).instances] == [role]


def test_one_address_in_two_roles_is_refused(exporter):
    url = exporter(vllm()).url
    result = command("twinpath-agent", "sample", f"--engine=prefill={url}", f"--engine=decode={url}")
    assert result.returncode == 2
    assert f"{url} is listed as prefill and as decode" in result.stderr


def test_an_engine_that_is_discovered_in_two_roles_is_left_out_and_reported(exporter):
    url = exporter(vllm()).url
    as_decode = {"dns-0": lambda: [discovery.from_option(url, "decode")]}
    sample = sample_of([discovery.from_option(url, "prefill")], as_decode)
    assert [each.state for each in sample.instances] == ["retired"]
    assert sample.collectors["engine-roles"].detail == f"{url} is listed as prefill and as decode"


@pytest.fixture(scope="module")
def fleet(tmp_path_factory):
    """Yield a Prometheus with two colocated engines, and one target that serves two pools."""
    waiting = {
        'job="vllm",instance="a:8000",role="both"': 5,
        'job="vllm",instance="b:8000",role="prefill-decode"': 7,
        'job="ray",instance="c:8080",app="p"': 1,
        'job="ray",instance="c:8080",app="d"': 2,
    }
    now = int(time.time())
    past = "".join(
        f"vllm:{name}{{{labels}}} {value or count} {at}\n"
        for name, value in [("kv_cache_usage_perc", 0.95), ("num_requests_waiting", None)]
        for labels, count in waiting.items()
        for at in range(now - 120, now + 600, 30)
    )
    with prometheus(tmp_path_factory.mktemp("prometheus"), past=past) as url:
        yield url


def once(fleet, *options):
    return command("twinpath-agent", "prometheus", fleet, "--once", *options)


@pytest.mark.parametrize("options", [[], ["--colocated=job=vllm"]])
def test_prometheus_finds_colocated_engines(fleet, options):
    status = json.loads(once(fleet, "--json", *options).stdout)
    assert status["waiting"] == {"prefill": None, "decode": None, "colocated": 12}
    assert status["diagnosis"]["cause"] == "colocated_hbm"


def test_a_colocated_fleet_is_printed_without_prefill_decode_or_storage(fleet):
    output = once(fleet).stdout
    assert "colocated" in output
    assert not any(word in output for word in ("prefill", "decode", "storage NIC"))


@pytest.mark.parametrize(
    "options",
    [
        ["--prefill=job=vllm", "--decode=job=vllm"],
        ["--prefill=job=vllm", "--decode=instance=b:8000"],
        ["--prefill=job=vllm", "--decode=app=d", "--colocated=role=both"],
    ],
)
def test_selectors_that_overlap_are_refused_by_name(fleet, options):
    result = once(fleet, *options)
    assert result.returncode == 2
    assert 'the prefill selector {job="vllm"} and the' in " ".join(result.stderr.split())


def test_one_target_may_serve_engines_of_two_pools(fleet):
    status = json.loads(once(fleet, "--json", "--prefill=app=p", "--decode=app=d").stdout)
    assert status["waiting"] == {"prefill": 1, "decode": 2}


@pytest.mark.parametrize(
    ("cluster", "words"), [(COLOCATED, "has a colocated pool"), (PAIRS_WITH_NO_STORE, "storage: none")]
)
def test_the_probe_refuses_what_it_cannot_serve(write, tmp_path, cluster, words):
    scenario = write("scenario.yaml", json.dumps({"cluster": cluster, "workload": {"preset": "agent-32k"}}))
    probe = ["probe", "run", scenario, "--storage", tmp_path, "--host", "n=http://127.0.0.1:1"]
    result = command("twinpath-agent", *probe)
    message = " ".join(result.stderr.split())
    assert result.returncode == 2
    assert "the probe " in message
    assert words in message


def test_a_simulated_cluster_restarts_for_a_new_class_but_not_for_a_new_load():
    def definition(*classes):
        workload = {"classes": [{"preset": "agent-32k", "agents": 5} | each for each in classes]}
        return ClusterDefinition(name="c", simulated=True, cluster=COLOCATED, workload=workload)

    old = definition({"name": "a"})
    assert not _needs_restart(old, definition({"name": "a", "agents": 9, "slo": {"ttft_s": 1}}))
    assert _needs_restart(old, definition({"name": "a", "priority": 1}))
    assert _needs_restart(old, definition({"name": "a"}, {"name": "b"}))
