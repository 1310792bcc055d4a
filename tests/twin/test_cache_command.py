"""`twinpath cache` as its users run it."""

import csv
import json

import pytest
from typer.testing import CliRunner

from controlplane.cli.main import app
from tests.support import TURNS

TWO_AGENTS = TURNS + "a,1000,24,0,0\nb,1000,24,0,0\na,2000,48,1024,5\nb,2000,48,1024,6\n"


@pytest.fixture
def trace(write):
    return write("<b>turns.csv", TWO_AGENTS)


def run(*arguments):
    return CliRunner().invoke(app, ["cache", *map(str, arguments)])


def answer(*arguments):
    result = run(*arguments, "--json")
    assert result.exit_code == 0, result.output
    return json.loads(result.stdout)


@pytest.mark.parametrize(
    ("path", "hit_rate"),
    [
        ("mooncake/conversation_trace.jsonl", 0.3736),
        ("mooncake/synthetic_trace.jsonl", 0.6512),
        ("claude-code/turns.csv", 0.9632),
    ],
)
def test_a_public_traces_curve_rises_to_its_own_hit_rate(data, path, hit_rate):
    curve = answer("--trace", data / f"traces/{path}", "--model", "deepseek-r1")["curve"]
    sizes_gb = [point["capacity_gb"] for point in curve]
    hit_rates = [point["hit_rate"] for point in curve]
    assert sizes_gb == sorted(set(sizes_gb))
    assert hit_rates == sorted(hit_rates)
    assert hit_rates[0] < hit_rate / 3
    assert hit_rates[-1] == pytest.approx(hit_rate, abs=5e-5)


def test_fp8_halves_the_working_set_and_a_scenario_gives_the_same_curve(trace):
    bf16 = answer("--trace", trace, "--model", "qwen3-235b-a22b")
    fp8 = answer("--trace", trace, "--model", "qwen3-235b-a22b", "--kv-dtype", "FP8")
    assert bf16["working_set_gb"] == pytest.approx(3072 * 192_512 / 1e9, rel=0.01)
    assert fp8["working_set_gb"] == pytest.approx(bf16["working_set_gb"] / 2, rel=0.01)
    assert answer("h200-colocated", "--trace", trace)["working_set_gb"] == fp8["working_set_gb"]
    assert answer("h200-colocated", "--trace", trace, "--kv-dtype", "bf16")["knee_gb"] == bf16["knee_gb"]


def test_the_terminal_the_csv_and_the_report_give_the_same_answer(trace, tmp_path):
    asked = ["--trace", trace, "--model", "qwen3-32b", "--capacity-gb", 0.6, "--max-think-s", 3]
    printed = run(*asked, "--csv", tmp_path / "curve.csv", "--html", tmp_path / "curve.html").stdout
    verdict = printed.splitlines()[0]
    assert "the most that any cache hits is 34.1%" in verdict
    assert "K is the knee" in printed
    assert "600 MB (asked for)" in printed

    report = (tmp_path / "curve.html").read_text()
    assert verdict in report
    assert "think time, of at most 3 s" in report
    assert "&lt;b&gt;turns.csv" in report
    with (tmp_path / "curve.csv").open() as file:
        records = list(csv.DictReader(file))
    assert [float(each["hit_rate"]) for each in records] == [
        each["hit_rate"] for each in answer(*asked)["curve"]
    ]
    assert {each["read_gb_per_s"] for each in records} == {""}


def test_a_request_rate_gives_the_bandwidth(trace):
    largest = answer("--trace", trace, "--model", "qwen3-32b", "--requests-per-s", 8)["curve"][-1]
    assert largest["read_gb_per_s"] == pytest.approx(8 * 512 * 262_144 / 1e9)


def test_a_trace_with_no_hits_says_so(write, tmp_path):
    cold = write("cold.csv", TURNS + "a,100,1,0,0\n")
    result = run("--trace", cold, "--model", "qwen3-32b", "--html", tmp_path / "curve.html")
    assert result.exit_code == 0
    assert result.stdout.startswith("No cache helps this workload")


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ([], "give --trace and --model, or a scenario"),
        (["paper-27b", "--model", "qwen3-32b"], "the scenario names the model"),
        (["paper-27b", "--kv-dtype", "fp8", "--set", "cluster.kv_dtype=bf16"], "given twice"),
        (["--model", "qwen3-32b", "--capacity-gb", "-1"], "--capacity-gb"),
        (["--model", "qwen3-32b", "--ttft-s", "nan"], "--ttft-s"),
        (["--model", "qwen3-32b", "--rate", "1", "--requests-per-s", "1"], "give only one of them"),
        (["--model", "qwen3-32b", "--set", "cluster.kv_dtype=fp8"], "with no scenario"),
        (["--model", "qwen3-32b", "--set", "workload.time_scale=2"], "time_scale has no effect"),
    ],
)
def test_bad_input_is_refused_with_its_cause(trace, arguments, message):
    result = run("--trace", trace, *arguments)
    assert result.exit_code == 2
    assert message in result.stderr


def test_no_output_overwrites_the_trace(trace):
    assert run("--trace", trace, "--model", "qwen3-32b", "--csv", trace).exit_code == 2
    assert trace.read_text() == TWO_AGENTS
