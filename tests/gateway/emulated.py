"""Emulated clusters of each shape."""

import json
from contextlib import contextmanager

import httpx

from agents.emulator.fleet import fleet_of
from benchmarks.pools import start_lone_gateway, wait_until_healthy
from benchmarks.ports import free_ports
from benchmarks.real.engine import SERVED_NAME
from benchmarks.stack import http_get
from twin import load_scenario

POOL = {"nodes": 1, "hardware": "hgx-h200", "tp": 8, "kv_cache_tokens": 100_000}
SHAPES = {
    "pair": {"prefill": POOL, "decode": POOL},
    "colocated": {"colocated": POOL | {"nodes": 2}, "storage": "none"},
    "mixed": {"prefill": POOL, "decode": POOL, "colocated": POOL},
}
MOST_INSTANCES = 3


def declare(folder, shape, engine="vllm", name="c"):
    """Return the path of the shape's scenario, and its fleet on free ports."""
    port = free_ports(MOST_INSTANCES)
    path = folder / f"scenario-{port}.yaml"
    cluster = {"model": "qwen2.5-32b"} | SHAPES[shape]
    path.write_text(json.dumps({"cluster": cluster, "workload": {"preset": "agent-32k"}}))
    return path, fleet_of(load_scenario(path), name, engine, port, decode_reads=False)


def emulate(stack, shape, engine="vllm", *options, name="c", model=SERVED_NAME, speed=1e6):
    path, fleet = declare(stack.folder, shape, engine, name)
    port = httpx.URL(fleet.instances[0].url).port
    arguments = [path, "--engine", engine, "--port", port, "--speed", speed, "--served-model-name", model]
    stack.start(f"emulator-{port}", "twinpath-agent", "emulate", *arguments, *options)
    wait_until_healthy(*(instance.url for instance in fleet.instances))
    return fleet


def http_of(url, **options):
    return httpx.Client(base_url=url, trust_env=False, timeout=60, **options)


@contextmanager
def gateway_for(stack, fleet, *options, **more):
    """Yield a client of a new gateway, which must log no traceback."""
    process, url = start_lone_gateway(stack, fleet, *options, **more)
    try:
        yield http_of(url)
    finally:
        process.kill()
    assert "Traceback" not in process.log.read_text()


def answered_by(fleet):
    """Return how many requests each instance has answered, by its own metrics."""
    counts = {}
    for instance in fleet.instances:
        lines = http_get(f"{instance.url}/metrics").text.splitlines()
        totals = ("vllm:request_success_total", "sglang:num_requests_total")
        counts[instance.name] = sum(float(line.split()[-1]) for line in lines if line.startswith(totals))
    return counts
