"""The simulator's speed, compiled and plain, beside the first release's and a peer's.

Every figure is the CPU time of a whole process, start-up included.
"""

import argparse
import json
import os
import shlex
import subprocess
import sys
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import NamedTuple

from benchmarks import release, wheel
from benchmarks.common import ROOT, TargetResult, data, finish

MIN_COMPILED_SPEEDUP = 2.5
MIN_PLAIN_SPEEDUP = 1
MIN_SPEEDUP_OVER_PEER = 5
MAX_LARGE_RUN_SHARE = 0.4
MAX_LARGE_RUN_GB = 2
MAX_COST_GROWTH = 2

PARTS = ("paper", "peer", "large")
REPEATS = 5
LARGE_PREFILL_NODES = 48
AGENTS_PER_PREFILL_NODE = 1024
TWINPATH = ["-m", "controlplane.cli"]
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
        sys.exit(f"This command failed: {shlex.join(command)}")
    peak_bytes = usage.ru_maxrss * 1024  # Linux counts it in KiB
    return ProcessUsage(usage.ru_utime + usage.ru_stime, peak_bytes, output)


def quickest_runs(*commands: list[str], repeats: int = REPEATS) -> list[ProcessUsage]:
    """Return each command's quickest run. The commands take turns, so a busy host slows them alike."""
    rounds = [[run_once(command) for command in commands] for _ in range(repeats)]
    return [min(runs, key=lambda run: run.cpu_s) for runs in zip(*rounds, strict=True)]


def simulation(*settings: str) -> list[str]:
    """Return the arguments of `twinpath` that simulate `paper-660b` with these settings."""
    return ["simulate", "paper-660b", "--json", *(f"--set={setting}" for setting in settings)]


def scaled_simulation(prefill_nodes: int) -> list[str]:
    return simulation(
        "workload.preset=agent-48k",
        f"workload.agents={AGENTS_PER_PREFILL_NODE * prefill_nodes}",
        f"cluster.prefill.nodes={prefill_nodes}",
        f"cluster.decode.nodes={2 * prefill_nodes}",
    )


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


def speedup_target(
    name: str, ours: ProcessUsage, other_name: str, other: ProcessUsage, least: float
) -> TargetResult:
    speedup = other.cpu_s / ours.cpu_s
    figure = f"{ours.cpu_s:.2f} s, {speedup:.2f} times as quick as {other_name} {other.cpu_s:.2f} s"
    return TargetResult(name, figure, f"{least} times", met=speedup >= least)


def paper_targets(compiled_twinpath: list[str]) -> list[TargetResult]:
    programs = [release.command(), compiled_twinpath, [sys.executable, *TWINPATH]]
    released, compiled, plain = quickest_runs(*([*program, *simulation()] for program in programs))
    return [
        speedup_target("`paper-660b`, compiled", compiled, "the release's", released, MIN_COMPILED_SPEEDUP),
        speedup_target("`paper-660b`, plain", plain, "the release's", released, MIN_PLAIN_SPEEDUP),
    ]


def peer_target(compiled_twinpath: list[str], trace: Path) -> TargetResult:
    peer, compiled = quickest_runs(
        [peer_python(), "-c", _PEER_REPLAY, str(trace)],
        [*compiled_twinpath, *simulation("cluster.prefill.nodes=4"), f"--trace={trace}"],
    )
    return speedup_target(
        "Mooncake trace, 4P+4D, compiled", compiled, "Dynamo's", peer, MIN_SPEEDUP_OVER_PEER
    )


def large_targets(compiled_twinpath: list[str], prefill_nodes: int) -> list[TargetResult]:
    small, large, released = quickest_runs(
        [*compiled_twinpath, *scaled_simulation(prefill_nodes=2)],
        [*compiled_twinpath, *scaled_simulation(prefill_nodes)],
        [*release.command(), *scaled_simulation(prefill_nodes)],
        repeats=1,
    )
    share = large.cpu_s / released.cpu_s
    peak_gb = large.peak_bytes / 1e9
    growth = large.cpu_s_per_request / small.cpu_s_per_request
    return [
        TargetResult(
            f"{prefill_nodes}P{2 * prefill_nodes}D, {large.requests:,} requests, compiled",
            f"{large.cpu_s:.0f} s, {share:.2f} of the release's {released.cpu_s:.0f} s",
            str(MAX_LARGE_RUN_SHARE),
            met=share <= MAX_LARGE_RUN_SHARE,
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
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--parts", nargs="+", choices=PARTS, default=PARTS, help="Run only these parts.")
    parser.add_argument(
        "--prefill-nodes",
        type=int,
        default=LARGE_PREFILL_NODES,
        help="The large run has this even number of prefill nodes, and twice as many decode nodes.",
    )
    options = parser.parse_args()
    trace = data("traces/mooncake/conversation_trace.jsonl") if "peer" in options.parts else None
    targets = []
    with TemporaryDirectory() as folder:
        compiled_twinpath = [*wheel.install(Path(folder)), *TWINPATH]
        if "paper" in options.parts:
            targets += paper_targets(compiled_twinpath)
        if trace:
            targets.append(peer_target(compiled_twinpath, trace))
        if "large" in options.parts:
            targets += large_targets(compiled_twinpath, options.prefill_nodes)
    finish(targets)


if __name__ == "__main__":
    main()
