"""`vllm bench serve` against a real engine, and a calibration from the files that it writes."""

import json

from benchmarks.real.engine import MODELS, SERVED_NAME
from tests.engines.rig import run_beside_vllm
from tests.support import command

# The `vllm` command looks for a distribution of that name, and the CPU build has another.
BENCH_SERVE = """
import json, sys
from vllm.entrypoints.cli.benchmark.serve import BenchmarkServingSubcommand
from vllm.utils.argparse_utils import FlexibleArgumentParser

parser = FlexibleArgumentParser()
BenchmarkServingSubcommand.add_cli_args(parser)
for arguments in json.loads(sys.argv[1]):
    BenchmarkServingSubcommand.cmd(parser.parse_args(arguments))
"""
LOADS = (["--max-concurrency", 1], ["--max-concurrency", 4], ["--request-rate", 4])


def test_calibrate_reads_what_vllm_bench_serve_writes(stack, plain):
    results = stack.folder / "results"
    shared = [
        *("--backend", "vllm", "--base-url", plain.url, "--ignore-eos", "--num-prompts", 12),
        *("--model", MODELS / "gqa", "--served-model-name", SERVED_NAME),
        *("--dataset-name", "random", "--random-input-len", 128, "--random-output-len", 16),
        *("--save-result", "--result-dir", results),
    ]
    runs = [[*shared, *load, "--result-filename", f"{number}.json"] for number, load in enumerate(LOADS)]
    run_beside_vllm(stack, BENCH_SERVE, json.dumps([list(map(str, arguments)) for arguments in runs]))

    unnamed = command("twinpath", "calibrate", "--points", results)
    assert unnamed.returncode == 2
    assert "--model" in unnamed.stderr

    # The catalog has no CPU, so the fit has to explain a CPU's times as a GPU's overheads.
    options = "--model", MODELS / "gqa", "--gpu", "h100", "--tp", 1, "--json"
    fit = json.loads(command("twinpath", "calibrate", "--points", results, *options).stdout)
    left_out = [note for note in fit["assumptions"] if "its TTFT is left out" in note]
    assert fit["measurements"] == 2 * len(LOADS) - len(left_out)
    assert len(left_out) <= 1  # On a busy machine, the run at a rate may fall behind.
    assert fit["calibration"]["preset"] == "vllm"
    assert fit["calibration"]["fit"]["max_context_tokens"] == 128 + 16 / 2
    assert fit["error_after"] < fit["error_before"]
