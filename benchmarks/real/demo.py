"""`make run-engines`: a control plane, two vLLM engines with the connector, the gateway and some traffic.

Nothing of it is kept. Its store is slow on purpose: while prefill's link has no queue, `dualpath` has no
reason to use decode's.
"""

import argparse
import asyncio
import signal
import sys
from contextlib import suppress

from benchmarks.common import ROOT
from benchmarks.ports import free_port
from benchmarks.real import paced_store
from benchmarks.real.cluster import USABLE_BUFFER, SteeredCluster, definition_of
from benchmarks.real.engine import VllmEngine, connector_option
from benchmarks.real.traffic import TrafficAgents, workload_of
from benchmarks.stack import Stack, eventually
from controlplane.cli import child
from controlplane.cli.supervisor import ChildProcess
from twin.io.signals import stop_signals
from twin.specs.roles import DISAGGREGATED_ROLES, Role

NAME = "engines"
MODEL = "gqa"
AGENTS = 10
THINK_S = 3
STORAGE_GBPS = 0.2
STORE_GB = 1
BUFFER_GB = 0.1
RETRY_S = 2


def start_engine(stack: Stack, role: Role, store: str) -> VllmEngine:
    """Start an engine with no prefix cache in HBM. With one, so few agents would never need the store."""
    connector = connector_option(role, store, store_gb=STORE_GB, buffer_gb=BUFFER_GB)
    return VllmEngine(stack.start, role, MODEL, [*connector, "--no-enable-prefix-caching"])


def start_cluster(stack: Stack, port: int) -> SteeredCluster:
    control_plane = stack.start("up", "twinpath", "up", "--no-demo", "--port", port)
    eventually(lambda: "Sign in" in control_plane.log.read_text() or control_plane.popen.poll() is not None)
    if control_plane.popen.poll() is not None:
        error = control_plane.log.read_text().strip()
        raise SystemExit(error.replace("--port", "`make run-engines PORT=...`"))
    stack.urls.append(f"http://127.0.0.1:{port}")

    store_port = free_port()
    stack.start("store", "python", paced_store.__file__, store_port, STORAGE_GBPS)
    engines = {
        role: start_engine(stack, role, f"http://127.0.0.1:{store_port}/{role}")
        for role in DISAGGREGATED_ROLES
    }
    for engine in engines.values():
        engine.wait_until_ready()
    pools = {role: [engine] for role, engine in engines.items()}
    definition = definition_of(NAME, MODEL, pools, STORAGE_GBPS, buffer_gb=BUFFER_GB * USABLE_BUFFER)
    workload = workload_of(AGENTS, THINK_S)
    cluster = SteeredCluster(stack, definition.model_copy(update={"workload": workload}), free_port())
    for role, engine in engines.items():
        command = cluster.agent_command(stack.urls[0], engine, role)
        stack.start(f"{role}-agent", *command, user=None, **cluster.agent_environment)
    cluster.set_policy("dualpath")
    return cluster


async def send_traffic(url: str) -> None:
    """Go on through failures, since whoever watches may well stop an engine to see what happens."""
    agents = TrafficAgents(AGENTS, THINK_S)
    while True:
        try:
            async with agents.working(url):
                await asyncio.Event().wait()  # until a turn fails
        except ExceptionGroup as failures:
            print(f"A turn failed: {failures.exceptions[0]}", file=sys.stderr)
            await asyncio.sleep(RETRY_S)
        agents.turns.clear()


def stop_once(*_: object) -> None:
    """Ignore later signals, such as the one that make forwards, which would cut the clean-up short."""
    for number in stop_signals():
        signal.signal(number, signal.SIG_IGN)
    raise KeyboardInterrupt


def run_as_a_child(port: int) -> int:
    """Run the demo in a process group that dies with this process, so that `kill -9` leaves no engine."""
    command = child.command("benchmarks.real.demo", "--port", str(port), "--as-child")
    demo = ChildProcess("demo", command, environment={"PYTHONPATH": str(ROOT)}, shows_output=True)
    demo.start()
    for number in stop_signals():
        signal.signal(number, lambda *_: demo.process.terminate())
    status = demo.process.wait()
    demo.kill()
    return status


def run(port: int) -> None:
    for number in stop_signals():
        signal.signal(number, stop_once)
    print("Starting two vLLM engines, which takes about a minute...", flush=True)
    with Stack() as stack, suppress(KeyboardInterrupt):
        cluster = start_cluster(stack, port)
        print(f"The cluster `{NAME}` is running, with its gateway at {cluster.url}/v1. Ctrl-C stops it.")
        print(f"Its logs are in {stack.folder}, and the `twinpath` command reaches it with")
        print(f"TWINPATH_HOME={stack.environment['TWINPATH_HOME']}.")
        for role in DISAGGREGATED_ROLES:
            print(f"To see an incident, stop the {role} engine: kill {stack.processes[role].popen.pid}")
        print(f"Sign in with this link, which works once:\n\n    {stack.login_link()}\n", flush=True)
        asyncio.run(send_traffic(cluster.url))


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--port", type=int, default=8000)
    parser.add_argument("--as-child", action="store_true", help=argparse.SUPPRESS)
    options = parser.parse_args()
    if options.as_child:
        run(options.port)
    else:
        sys.exit(run_as_a_child(options.port))


if __name__ == "__main__":
    main()
