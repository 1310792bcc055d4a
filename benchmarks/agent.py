"""What the node agent costs its host, at 1 Hz, while it reports to a control plane."""

import shutil
import time

from benchmarks.common import TargetResult, data, finish
from benchmarks.ports import free_port
from benchmarks.stack import Stack, eventually

SETTLE_S, SPAN_S = 10, 60


def cost(stack: Stack, label: str, *options: object) -> list[TargetResult]:
    cluster, token = f"fleet-{len(stack.processes)}", stack.token("agent")
    command = ["twinpath-agent", "run", "--server", stack.urls[0], "--cluster", cluster, "--role", "decode"]
    sysfs = data("telemetry/sysfs/gpud-h100/sys")
    process = stack.start(cluster, *command, "--sysfs", sysfs, *options, TWINPATH_TOKEN=token)
    viewer = stack.client(stack.token("viewer"))
    eventually(lambda: viewer.get(f"clusters/{cluster}/status").json().get("nodes"))
    time.sleep(SETTLE_S)

    (agent,) = process.family()
    before_s = sum(agent.cpu_times()[:2])
    time.sleep(SPAN_S)
    core, memory_mb = (sum(agent.cpu_times()[:2]) - before_s) / SPAN_S, agent.memory_info().rss / 1e6
    process.kill()
    return [
        TargetResult(f"{label}: CPU", f"{core:.2%} of a core", "1%", core < 0.01),
        TargetResult(f"{label}: memory", f"{memory_mb:.0f} MB", "80 MB", memory_mb < 80),
    ]


def main() -> None:
    with Stack() as stack:
        stack.start_web("up", "twinpath", "up", "--no-demo")
        shutil.copy(data("telemetry/vllm/vllm-0.26.0-offloading-connector.prom"), stack.folder / "metrics")
        port = free_port()
        stack.start("engine", "python", "-m", "http.server", "--bind", "127.0.0.1", port)
        targets = cost(stack, "An H100 host's sysfs")
        targets += cost(stack, "With a vLLM engine", "--engine", f"http://127.0.0.1:{port}/metrics")
    finish(targets)


if __name__ == "__main__":
    main()
