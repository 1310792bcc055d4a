"""The compiled wheel gives exactly the results of the plain code.

Compiled code checks its annotations as it runs, so it raises TypeError where plain code would carry on.
"""

import json
import subprocess
import sys
from pathlib import Path

import pytest

from benchmarks import wheel
from tests.support import ROOT, program

HERE = Path(__file__).parent
PLAIN = [sys.executable]
TWINPATH = ["-m", "controlplane.cli"]
SMALL = ["--set=workload.agents=8", "--set=workload.preset=agent-32k"]
TRACE_ROW = {"timestamp": 0, "input_length": 600, "output_length": 5, "hash_ids": [1, 2]}


@pytest.fixture(scope="module")
def compiled(tmp_path_factory):
    program("gcc", "cc")
    return wheel.install(tmp_path_factory.mktemp("wheel"), MYPYC_OPT_LEVEL="1")


def run(python, *arguments):
    return subprocess.run([*python, *map(str, arguments)], cwd=ROOT, capture_output=True, text=True)


def output(python, *arguments):
    finished = run(python, *arguments)
    assert finished.returncode == 0, finished.stderr
    return finished.stdout


def test_the_version_says_which_form_runs_and_the_build_leaves_this_tree_plain(compiled):
    assert "with the simulator compiled" in output(compiled, *TWINPATH, "--version")
    assert "with the simulator in plain Python" in output(PLAIN, *TWINPATH, "--version")
    assert not list((ROOT / "twin").rglob("*.so"))
    assert ".so" in output(compiled, "-c", "import twin.simulator.twin as module; print(module.__file__)")


def test_a_spread_of_scenarios_has_the_same_results(compiled, tmp_path):
    scenarios = 42
    arguments = [HERE / "spread.py", tmp_path, scenarios]
    plain_results = output(PLAIN, *arguments).splitlines()
    assert len(plain_results) > scenarios
    for plain, result in zip(plain_results, output(compiled, *arguments).splitlines(), strict=True):
        assert result == plain


@pytest.mark.parametrize(
    "command",
    [
        ["whatif", "run", "paper-27b", *SMALL, "--policy=stock", "--policy=adaptive"],
        ["plan", "paper-qwen32b", "--gpus=8", "--pools=colocated", "--set=workload.preset=agent-32k"],
        ["simulate", "paper-27b", "--reference", "--set=workload.agents=1", "--set=workload.append_scale=20"],
    ],
    ids=["whatif in worker processes", "plan", "reference model"],
)
def test_a_command_has_the_same_result(compiled, command):
    plain, result = (output(python, *TWINPATH, *command, "--json") for python in (PLAIN, compiled))
    assert result == plain


@pytest.mark.parametrize(
    "mistake",
    [
        {"input_length": 1.5},
        {"output_length": 10**30},
        {"hash_ids": ["a"]},
        {"timestamp": [1]},
        {"block_size": 0},
    ],
)
def test_a_mistaken_trace_gets_the_same_message(compiled, write, mistake):
    trace = write("trace.jsonl", json.dumps(TRACE_ROW | mistake))
    plain, refusal = (
        run(python, *TWINPATH, "simulate", "paper-27b", "--trace", trace) for python in (PLAIN, compiled)
    )
    assert (refusal.returncode, refusal.stderr) == (2, plain.stderr)


def test_plain_code_can_extend_and_call_the_compiled_code(compiled):
    assert output(compiled, HERE / "caller.py") == output(PLAIN, HERE / "caller.py")


def test_without_a_compiler_the_build_says_what_to_install(tmp_path):
    build = wheel.make_wheel(tmp_path, CC="no-such-compiler")
    assert build.returncode
    assert "needs the C compiler no-such-compiler; on Debian, run `apt-get install gcc" in build.stderr
    assert not list(tmp_path.glob("*.whl"))
