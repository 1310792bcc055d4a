"""Starts gateways and routers as real processes, for the benchmarks and the tests."""

from typing import NamedTuple

from agents.gateway.state_file import StateFile
from benchmarks.ports import free_port
from benchmarks.stack import Process, Stack, answers_ok, eventually
from twin.control.replan import ASSUMED_TRAFFIC
from twin.control.thresholds import make_plan
from twin.specs.definition import ClusterDefinition
from twin.specs.plan import Plan
from twin.specs.policy import default_policy


class StartedGateway(NamedTuple):
    process: Process
    url: str


def wait_until_healthy(*urls: object) -> None:
    eventually(lambda: all(answers_ok(f"{url}/health") for url in urls))


def plan_for(fleet: ClusterDefinition) -> Plan:
    """Return the plan that a control plane would make for the default policy, before any measurement."""
    cluster = fleet.cluster
    assert cluster
    read_bytes_per_s = cluster.pool(cluster.prefilling_role).hardware.storage_bytes_per_s
    return make_plan(cluster, default_policy(cluster).switches(), ASSUMED_TRAFFIC, read_bytes_per_s)


def start_lone_gateway(
    stack: Stack, fleet: ClusterDefinition, *options: object, plan: Plan | None = None, **environment: str
) -> StartedGateway:
    """Start a gateway with no control plane. It takes the cluster and the plan from its state file."""
    port = free_port()
    state_path = stack.folder / f"{port}.json"
    state_path.write_text(StateFile(definition=fleet, plan=plan or plan_for(fleet)).model_dump_json())
    command: list[object] = ["twinpath-agent", "gateway", "--port", port, "--server", _unanswered_url()]
    command += ["--cluster", fleet.name, "--state", state_path, *options]
    process = stack.start(f"gateway-{port}", *command, user=None, TWINPATH_TOKEN="unused", **environment)
    url = f"http://127.0.0.1:{port}"
    wait_until_healthy(url)
    return StartedGateway(process, url)


def start_router(stack: Stack, fleet: ClusterDefinition) -> StartedGateway:
    """Start the engines' own router, vllm-router or sglang-router."""
    port = free_port()
    engine = fleet.instances[0].engine
    options = router_options(port)
    options.append("--vllm-pd-disaggregation" if engine == "vllm" else "--pd-disaggregation")
    options += ["--policy", "round_robin", "--worker-startup-check-interval", 1]
    for instance in fleet.instances:
        options += [f"--{instance.role}", instance.url]
        if instance.bootstrap_port:
            options.append(instance.bootstrap_port)
    command = ["python", "-m", f"{engine}_router.launch_router", *options]
    # Otherwise sglang-router would ask a model hub for a tokenizer.
    process = stack.start(f"router-{port}", *command, HF_ENDPOINT=_unanswered_url())
    url = f"http://127.0.0.1:{port}"
    wait_until_healthy(url)
    return StartedGateway(process, url)


def router_options(port: int) -> list[object]:
    """Return the options that keep either router quiet, and on loopback."""
    options: list[object] = ["--host", "127.0.0.1", "--port", port, "--log-level", "error"]
    return [*options, "--prometheus-host", "127.0.0.1", "--prometheus-port", free_port()]


def _unanswered_url() -> str:
    return f"http://127.0.0.1:{free_port()}"
