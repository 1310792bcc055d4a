"""The node agent's cost to its host, while it reports to a control plane once a second."""

import shutil
import time

from benchmarks.common import TargetResult, data, finish
from benchmarks.ports import free_port
from benchmarks.stack import Stack, eventually

SETTLE_S = 10
MEASURE_S = 60
MAX_CORES = 0.01
MAX_MEMORY_MB = 80


def measure_agent(stack: Stack, label: str, cluster: str, *options: object) -> list[TargetResult]:
    command = ["twinpath-agent", "run", "--server", stack.urls[0], "--cluster", cluster, "--role", "decode"]
    sysfs = data("telemetry/sysfs/gpud-h100/sys")
    agent = stack.start(cluster, *command, "--sysfs", sysfs, *options, TWINPATH_TOKEN=stack.token("agent"))
    viewer = stack.client(stack.token("viewer"))
    eventually(lambda: viewer.get(f"clusters/{cluster}/status").json().get("nodes"))
    time.sleep(SETTLE_S)

    cores = agent.measure_cores(MEASURE_S)
    memory_mb = agent.memory_bytes() / 1e6
    agent.kill()
    return [
        TargetResult(f"{label}: CPU", f"{cores:.2%} of a core", f"{MAX_CORES:.0%}", met=cores < MAX_CORES),
        TargetResult(
            f"{label}: memory", f"{memory_mb:.0f} MB", f"{MAX_MEMORY_MB} MB", met=memory_mb < MAX_MEMORY_MB
        ),
    ]


def serve_engine_metrics(stack: Stack) -> str:
    """Serve a capture of a vLLM engine's metrics, and return its URL."""
    shutil.copy(data("telemetry/vllm/vllm-0.26.0-offloading-connector.prom"), stack.folder / "metrics")
    port = free_port()
    stack.start("engine", "python", "-m", "http.server", "--bind", "127.0.0.1", port)
    return f"http://127.0.0.1:{port}/metrics"


def main() -> None:
    with Stack() as stack:
        stack.start_twinpath_up()
        metrics_url = serve_engine_metrics(stack)
        targets = measure_agent(stack, "An H100 host's sysfs", "host-alone")
        targets += measure_agent(stack, "With a vLLM engine", "with-engine", "--engine", metrics_url)
    finish(targets)


if __name__ == "__main__":
    main()
