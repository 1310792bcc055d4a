"""The simulator's speed, as the CPU time of whole processes."""

import json
import os
import subprocess
import sys
from pathlib import Path
from typing import NamedTuple

from benchmarks.common import ROOT, TargetResult, data, finish

MIN_REQUESTS_PER_CPU_S = 25_000
MAX_SHARE_OF_PEER = 0.5
MAX_LARGE_RUN_S = 300
MAX_LARGE_RUN_GB = 2
MAX_COST_GROWTH = 2

REPEATS = 3
TWINPATH = Path(sys.executable).with_name("twinpath")
PEER_ENVIRONMENT = ROOT / ".tools" / "dynamo"
_PEER_REPLAY = """
import sys
from dynamo.replay import run_trace_replay

run_trace_replay(
    sys.argv[1],
    prefill_engine_args={"engine": {"block_size": 512, "worker_type": "prefill"}},
    decode_engine_args={"engine": {"block_size": 512, "worker_type": "decode"}},
    num_prefill_workers=4,
    num_decode_workers=4,
    router_mode="round_robin",
    trace_block_size=512,
)
"""


class ProcessUsage(NamedTuple):
    cpu_s: float
    peak_bytes: int
    output: bytes

    @property
    def requests(self) -> int:
        """Return the requests that a run of `twinpath simulate --json` completed."""
        return int(json.loads(self.output)["requests"]["completed"])

    @property
    def cpu_s_per_request(self) -> float:
        return self.cpu_s / self.requests


def run_once(command: list[str]) -> ProcessUsage:
    with subprocess.Popen(command, stdout=subprocess.PIPE) as process:
        assert process.stdout
        output = process.stdout.read()
        _, status, usage = os.wait4(process.pid, 0)
    if status:
        sys.exit(f"{command[0]} failed")
    peak_bytes = usage.ru_maxrss * 1024  # Linux counts it in KiB
    return ProcessUsage(usage.ru_utime + usage.ru_stime, peak_bytes, output)


def quickest_run(command: list[str], repeats: int = REPEATS) -> ProcessUsage:
    runs = [run_once(command) for _ in range(repeats)]
    return min(runs, key=lambda run: run.cpu_s)


def simulate(*settings: str, trace: Path | None = None, repeats: int = REPEATS) -> ProcessUsage:
    command = [str(TWINPATH), "simulate", "paper-660b", "--json"]
    command += [f"--set={setting}" for setting in settings]
    if trace:
        command.append(f"--trace={trace}")
    return quickest_run(command, repeats)


def peer_python() -> str:
    """Return a Python that has NVIDIA Dynamo's replay, installing it in an environment of its own."""
    python = str(PEER_ENVIRONMENT / "bin" / "python")
    installed_marker = PEER_ENVIRONMENT / "installed"
    if not installed_marker.exists():
        subprocess.run([sys.executable, "-m", "venv", PEER_ENVIRONMENT], check=True)
        install = [python, "-m", "pip", "install", "--quiet", "--only-binary", ":all:"]
        subprocess.run([*install, "--no-deps", "ai-dynamo==1.6.1", "ai-dynamo-runtime==1.6.1"], check=True)
        dependencies = ["pydantic", "typing_extensions", "uvloop"]
        subprocess.run([*install, "--no-warn-conflicts", *dependencies], check=True)
        installed_marker.touch()
    return python


def throughput_target() -> TargetResult:
    run = simulate()
    rate = run.requests / run.cpu_s
    return TargetResult(
        "`paper-660b`, 1,024 agents",
        f"{rate:,.0f} requests a CPU-second",
        f"{MIN_REQUESTS_PER_CPU_S:,}",
        met=rate >= MIN_REQUESTS_PER_CPU_S,
    )


def peer_target(trace: Path) -> TargetResult:
    peer = quickest_run([peer_python(), "-c", _PEER_REPLAY, str(trace)])
    ours = simulate("cluster.prefill.nodes=4", trace=trace)
    share = ours.cpu_s / peer.cpu_s
    return TargetResult(
        "Mooncake trace, 4P+4D",
        f"{ours.cpu_s:.2f} s, {share:.2f} of Dynamo's {peer.cpu_s:.2f} s",
        str(MAX_SHARE_OF_PEER),
        met=share <= MAX_SHARE_OF_PEER,
    )


def scale_targets() -> list[TargetResult]:
    small = simulate("workload.preset=agent-48k", "workload.agents=2048")
    large = simulate(
        "workload.preset=agent-48k",
        "workload.agents=49152",
        "cluster.prefill.nodes=48",
        "cluster.decode.nodes=96",
        repeats=1,
    )
    peak_gb = large.peak_bytes / 1e9
    growth = large.cpu_s_per_request / small.cpu_s_per_request
    return [
        TargetResult(
            f"48P96D, {large.requests:,} requests",
            f"{large.cpu_s:.0f} s",
            f"{MAX_LARGE_RUN_S} s",
            met=large.cpu_s <= MAX_LARGE_RUN_S,
        ),
        TargetResult(
            "its peak memory", f"{peak_gb:.2f} GB", f"{MAX_LARGE_RUN_GB} GB", met=peak_gb <= MAX_LARGE_RUN_GB
        ),
        TargetResult(
            "its cost a request, against 2P4D's",
            f"{growth:.2f} times",
            str(MAX_COST_GROWTH),
            met=growth <= MAX_COST_GROWTH,
        ),
    ]


def main() -> None:
    trace = data("traces/mooncake/conversation_trace.jsonl")
    finish([throughput_target(), peer_target(trace), *scale_targets()])


if __name__ == "__main__":
    main()
