"""The simulator's speed, as the CPU time of whole processes."""

import json
import os
import subprocess
import sys
from pathlib import Path
from typing import NamedTuple

from benchmarks.common import ROOT, TargetResult, data, finish

PEER = ROOT / ".tools" / "dynamo"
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


class Usage(NamedTuple):
    cpu_s: float
    peak_bytes: int
    output: bytes

    @property
    def requests(self) -> int:
        return int(json.loads(self.output)["requests"]["completed"])


def measure(command: list[str], repeats: int) -> Usage:
    """The quickest of several runs."""
    usages = []
    for _ in range(repeats):
        with subprocess.Popen(command, stdout=subprocess.PIPE) as process:
            output = process.stdout.read() if process.stdout else b""
            _, status, used = os.wait4(process.pid, 0)
        if status:
            sys.exit(f"{command[0]} failed")
        usages.append(Usage(used.ru_utime + used.ru_stime, used.ru_maxrss * 1024, output))
    return min(usages)


def simulate(*settings: str, trace: Path | None = None, repeats: int = 3) -> Usage:
    options = [f"--set={setting}" for setting in settings] + ([f"--trace={trace}"] if trace else [])
    return measure(
        [str(Path(sys.executable).with_name("twinpath")), "simulate", "paper-660b", "--json", *options],
        repeats,
    )


def peer_python() -> str:
    """NVIDIA Dynamo's replay, in an environment of its own."""
    python = str(PEER / "bin" / "python")
    if not (PEER / "installed").exists():
        subprocess.run([sys.executable, "-m", "venv", PEER], check=True)
        install = [python, "-m", "pip", "install", "--quiet", "--only-binary", ":all:"]
        subprocess.run([*install, "--no-deps", "ai-dynamo==1.6.1", "ai-dynamo-runtime==1.6.1"], check=True)
        subprocess.run(
            [*install, "--no-warn-conflicts", "pydantic", "typing_extensions", "uvloop"], check=True
        )
        (PEER / "installed").touch()
    return python


def main() -> None:
    trace = data("traces/mooncake/conversation_trace.jsonl")
    paper = simulate()
    peer = measure([peer_python(), "-c", _PEER_REPLAY, str(trace)], repeats=3)
    ours = simulate("cluster.prefill.nodes=4", trace=trace)
    small = simulate("workload.preset=agent-48k", "workload.agents=2048")
    large = simulate(
        "workload.preset=agent-48k",
        "workload.agents=49152",
        "cluster.prefill.nodes=48",
        "cluster.decode.nodes=96",
        repeats=1,
    )
    rate, share = paper.requests / paper.cpu_s, ours.cpu_s / peer.cpu_s
    growth = large.cpu_s / large.requests / (small.cpu_s / small.requests)
    finish(
        [
            TargetResult(
                "`paper-660b`, 1,024 agents", f"{rate:,.0f} requests a CPU-second", "25,000", rate >= 25_000
            ),
            TargetResult(
                "Mooncake trace, 4P+4D",
                f"{ours.cpu_s:.2f} s, {share:.2f} of Dynamo's {peer.cpu_s:.2f} s",
                "0.5",
                share <= 0.5,
            ),
            TargetResult(
                f"48P96D, {large.requests:,} requests", f"{large.cpu_s:.0f} s", "300 s", large.cpu_s <= 300
            ),
            TargetResult(
                "its peak memory", f"{large.peak_bytes / 1e9:.2f} GB", "2 GB", large.peak_bytes <= 2e9
            ),
            TargetResult("its cost a request, against 2P4D's", f"{growth:.2f} times", "2", growth <= 2),
        ]
    )


if __name__ == "__main__":
    main()
