"""Gateways, routers and emulated engines as real processes, for the benchmark and the tests."""

from contextlib import suppress

import httpx

from agents.gateway.plan_store import StateFile
from benchmarks.ports import free_port
from benchmarks.stack import Process, Stack, eventually
from twin.control.replan import ASSUMED_TRAFFIC
from twin.control.thresholds import make_plan
from twin.specs.definition import ClusterDefinition
from twin.specs.plan import Plan
from twin.specs.policy import Switches


def wait_until_healthy(*urls: object) -> None:
    def healthy(url: object) -> bool:
        with suppress(httpx.TransportError):
            return httpx.get(f"{url}/health", trust_env=False).is_success
        return False

    eventually(lambda: all(map(healthy, urls)))


def plan_for(fleet: ClusterDefinition) -> Plan:
    assert fleet.cluster
    speed = fleet.cluster.prefill.hardware.storage_bytes_per_s
    return make_plan(fleet.cluster, Switches(), ASSUMED_TRAFFIC, speed)


def start_lone_gateway(
    stack: Stack, fleet: ClusterDefinition, *options: object, plan: Plan | None = None, **environment: str
) -> tuple[Process, str]:
    """With no control plane. Returns its URL too."""
    port = free_port()
    state = stack.folder / f"{port}.json"
    state.write_text(StateFile(definition=fleet, plan=plan or plan_for(fleet)).model_dump_json())
    away = ["--server", f"http://127.0.0.1:{free_port()}", "--cluster", fleet.name, "--state", state]
    command = ["twinpath-agent", "gateway", "--port", port, *away, *options]
    process = stack.start(f"gateway-{port}", *command, user=None, TWINPATH_TOKEN="unused", **environment)
    wait_until_healthy(url := f"http://127.0.0.1:{port}")
    return process, url


def start_router(stack: Stack, fleet: ClusterDefinition) -> str:
    """The engines' own router, from PyPI. Returns its URL."""
    port, engine = free_port(), fleet.instances[0].engine
    options: list[object] = ["--host", "127.0.0.1", "--port", port, "--log-level", "error"]
    options += ["--prometheus-host", "127.0.0.1", "--prometheus-port", free_port()]
    options += ["--policy", "round_robin", "--worker-startup-check-interval", 1]
    for each in fleet.instances:
        options += [f"--{each.role}", each.url, *filter(None, [each.bootstrap_port])]
    mode = "--vllm-pd-disaggregation" if engine == "vllm" else "--pd-disaggregation"
    no_hub = f"http://127.0.0.1:{free_port()}"  # sglang-router asks a model hub for a tokenizer
    module = f"{engine}_router.launch_router"
    stack.start(f"router-{port}", "python", "-m", module, mode, *options, HF_ENDPOINT=no_hub)
    wait_until_healthy(url := f"http://127.0.0.1:{port}")
    return url
