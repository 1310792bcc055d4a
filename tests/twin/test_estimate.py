from statistics import median

import pytest

from tests.support import TURNS, play
from twin import InputError
from twin.analysis.estimate.points import REQUIRED_COLUMNS, read_points
from twin.analysis.estimate.serving import estimate
from twin.io.records import read_records

POINT = {
    "id": "a",
    "model": "Qwen3-32B",
    "gpu": "H200",
    "attn_tp": 2,
    "isl": 2000,
    "osl": 500,
    "concurrency": 32,
}


@pytest.fixture
def at(write):
    def at(**changes):
        row = POINT | changes
        path = write("points.csv", ",".join(row) + "\n" + ",".join(map(str, row.values())))
        return estimate(next(read_points(path)))

    return at


def test_more_clients_are_slower_each_and_faster_together(at):
    few, many = at(concurrency=4), at(concurrency=64)
    assert few.tpot_ms < many.tpot_ms
    assert few.e2e_output_tok_s_gpu < many.e2e_output_tok_s_gpu


def test_disaggregation_spares_decode_the_prompts(at):
    assert at(p_workers=1, p_attn_tp=2).tpot_ms < at().tpot_ms


def test_a_point_that_does_not_fit_is_refused_with_the_arithmetic(at):
    refused = at(model="deepseek-r1")
    assert refused.tpot_ms is None
    assert "GB of weights" in refused.refused


def test_it_warns_of_saturation_and_of_long_contexts(at):
    warnings = " ".join(at(isl=100_000, concurrency=500).warnings)
    assert "Near saturation (HBM" in warnings
    assert "outside what was fitted" in warnings


def test_an_unknown_gpu_is_refused_by_name(at):
    with pytest.raises(InputError, match="line 2: gpu is 'A100', but must be one of"):
        at(gpu="A100")


@pytest.mark.parametrize(
    ("model", "tp", "dp", "clients"), [("qwen3-32b", 2, 1, 64), ("qwen3-235b-a22b", 1, 8, 256)]
)
def test_the_simulator_agrees_with_it_in_steady_state(at, write, model, tp, dp, clients):
    workers = 8 // (tp * dp)
    prefill = {"p_workers": 2, "p_attn_tp": 4, "p_moe_ep": 4}
    closed = at(
        model=model,
        precision="fp8",
        attn_tp=tp,
        attn_dp=dp,
        d_workers=workers,
        concurrency=clients,
        **prefill,
    )
    rows = "".join(f"{client},2000,500,0,,{client / clients * 10}\n" * 20 for client in range(clients))
    simulated = play(
        trace=write("turns.csv", TURNS.replace("\n", ",start_s\n") + rows),
        cluster=f"{{model: {model}, precision: fp8, kv_dtype: fp8, calibration: generic}}",
        cluster__prefill="{hardware: hgx-h200, tp: 4, ep: 4}",
        cluster__decode=f"{{hardware: hgx-h200, tp: {tp}, ep: {tp * dp}}}",
    )
    assert simulated.tpot_s.p50 * 1000 == pytest.approx(closed.tpot_ms, rel=0.05)
    assert simulated.throughput.output_tokens_per_s / 16 == pytest.approx(
        closed.e2e_output_tok_s_gpu, rel=0.1
    )


@pytest.mark.parametrize(
    ("column", "value", "most"), [("group", "inferencemax", 0.1), ("kind", "disagg", 0.25)]
)
def test_the_shipped_parameters_meet_the_public_benchmarks(data, column, value, most):
    path = data / "measured/serving.csv"
    errors = [
        abs(estimate(point).tpot_ms / row.number("tpot_ms") - 1)
        for row, point in zip(read_records(path, [REQUIRED_COLUMNS]), read_points(path), strict=True)
        if row.text(column).startswith(value)
    ]
    assert median(errors) <= most
