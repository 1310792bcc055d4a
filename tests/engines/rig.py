"""Real engines behind gateways, and one plain engine whose log-probabilities they must reproduce."""

import random
import shutil
import subprocess
import time
from functools import cache
from pathlib import Path

import httpx
import pytest

from benchmarks.pools import plan_for, start_lone_gateway
from benchmarks.real.cluster import BLOCK_TOKENS, definition_of, node_of
from benchmarks.real.engine import ENVIRONMENT, PYTHON, VllmEngine, is_built
from tests.support import lacks
from twin.specs.policy import Switches

TOLERANCE = 1e-3
"""Chunking changes FP32 log-probabilities by about 1e-5. One wrong layer changes them by 1e-2 or more."""
IDLE_WITHIN_S = 25
"""This is less than a handoff's lease, so that one which is left to expire counts as a leak."""
GREEDY = {"temperature": 0, "ignore_eos": True, "logprobs": 1, "return_token_ids": True}
NO_PREFIX_CACHE = "--no-enable-prefix-caching"
STORE_RESPONSES = {"VLLM_ENABLE_RESPONSES_API_STORE": "1"}
BY_RATE = {"read_by": "finish-time"}
PATHS = {
    "prefill": ({"second_path": False}, 1),
    "prefill first": (BY_RATE, 1e-3),
    "decode": (BY_RATE, 1e3),
    "split": (BY_RATE | {"split_reads": True}, 1),
    "retained": ({"keep_in": "dram", "keep_s": 10}, 1),
}
"""The switches, and decode's read rate against prefill's, under which the dispatcher takes each path."""


def require_engines():
    if not is_built():
        lacks("real engines; run `make engines`")


def launch_engine(stack, name, model, options=(), host="127.0.0.1", environment=None):
    """Start an engine, and return it without waiting until it is ready."""
    require_engines()
    environment = engine_environment(stack.folder) | (environment or {})
    return VllmEngine(stack.start, name, model, options, host, environment)


def start_engines(stack, *specs):
    """Start (name, model, options) at once, and return the engines when all are ready."""
    engines = [launch_engine(stack, *spec) for spec in specs]
    for engine in engines:
        engine.wait_until_ready()
    return engines


def run_beside_vllm(stack, script, *arguments):
    """Run a script on the engines' Python, and return the lines that it prints."""
    command = [PYTHON, "-c", script, *arguments]
    environment = stack.environment | ENVIRONMENT | engine_environment(stack.folder)
    run = subprocess.run(command, env=environment, capture_output=True, text=True)
    assert run.returncode == 0, run.stderr[-3000:]
    return run.stdout.splitlines()


def engine_environment(folder, *plugins):
    """Return the environment in which an engine starts quickly, and finds these plugins as well."""
    plugins = ["fork_on_cpu", *plugins]
    site = folder / "+".join(plugins)
    metadata = site / "plugins-0.dist-info"
    if not site.exists():
        metadata.mkdir(parents=True)
        (metadata / "METADATA").write_text("Name: plugins\nVersion: 0\n")
        entry_points = "".join(f"{name} = {name}:register\n" for name in plugins)
        (metadata / "entry_points.txt").write_text(f"[vllm.general_plugins]\n{entry_points}")
        for module in "sitecustomize", *plugins:
            shutil.copy(Path(__file__).with_name(f"{module}.py"), site)
    return {"PYTHONPATH": str(site)}


def tokens(count, seed):
    return random.Random(seed).choices(range(1000, 40_000), k=count)


def whole_blocks(count):
    return count // BLOCK_TOKENS * BLOCK_TOKENS


def complete(client, prompt, max_tokens=4, **fields):
    body = GREEDY | {"prompt": prompt, "max_tokens": max_tokens} | fields
    return client.post("/v1/completions", json=body).raise_for_status().json()


def logprobs_of(reply):
    return reply["choices"][0]["logprobs"]["token_logprobs"]


def cached_of(reply):
    return reply["usage"]["prompt_tokens_details"]["cached_tokens"]


def check(client, plain, prompt, max_tokens=4, **fields):
    """Complete the prompt, and assert that the plain engine gives the same."""
    reply = complete(client, prompt, max_tokens, **fields)
    assert_same(reply, complete(plain.http, prompt, max_tokens))
    return reply


def assert_same(reply, expected):
    assert reply["choices"][0]["token_ids"] == expected["choices"][0]["token_ids"]
    assert logprobs_of(reply) == pytest.approx(logprobs_of(expected), abs=TOLERANCE)


def wait_until_idle(*engines):
    """Wait for the last writes, and so assert that no HBM block or buffer slot has leaked."""
    for _ in range(2):
        time.sleep(0.25)  # the connector's figures reach /metrics up to a tenth of a second late
        deadline = time.monotonic() + IDLE_WITHIN_S
        while True:
            busy = {engine.name: held_by(engine) for engine in engines}
            if not any(busy.values()):
                break
            assert time.monotonic() < deadline, f"After {IDLE_WITHIN_S} s the engines still hold {busy}."
            time.sleep(0.1)


def held_by(engine):
    gauges = {
        "share of HBM": engine.metric("kv_cache_usage_perc"),
        "bytes of the buffer": engine.metric("dualpath_buffer_bytes", state="in_use"),
        "bytes to read": engine.metric("dualpath_read_queue_bytes"),
    }
    return {name: value for name, value in gauges.items() if value}


class Pair:
    """A prefill and a decode engine, with a gateway for each path."""

    def __init__(self, stack, model, prefill, decode, **declared):
        self.stack = stack
        self.prefill = prefill
        self.decode = decode
        pools = {"prefill": [prefill], "decode": [decode]}
        self.definition = definition_of("pair", model, pools, **declared)
        self.gateway = cache(self._start_gateway)
        for engine in prefill, decode:  # the connector's gauges appear with an engine's first step
            complete(engine.http, [1], 1)

    def settle(self):
        wait_until_idle(self.prefill, self.decode)

    def forget_hbm(self):
        self.settle()
        for engine in self.prefill, self.decode:
            assert engine.post("/reset_prefix_cache")["success"]

    def _start_gateway(self, path, *options):
        switches, decode_rate = PATHS[path]
        rates = {node_of(self.prefill): 1e9, node_of(self.decode): 1e9 * decode_rate}
        plan = plan_for(self.definition).model_copy(
            update={"switches": Switches(**switches), "read_bytes_per_s": rates, "beta_tokens": 10**6}
        )
        _, url = start_lone_gateway(self.stack, self.definition, "--max-wait-s", 600, *options, plan=plan)
        client = httpx.Client(base_url=url, trust_env=False, timeout=600)
        complete(client, [1], 1)  # by now it has met both connectors, which adds to the engines' counts
        return client


class Rise:
    """Calling a Rise returns how far an engine's counter has risen since the Rise was made."""

    def __init__(self, engine, name, **labels):
        self._read = lambda: engine.metric(name, **labels)
        self._start = self._read()

    def __call__(self):
        return self._read() - self._start
