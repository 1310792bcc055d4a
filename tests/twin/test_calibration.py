import json

import pytest
import yaml

from tests.support import command, scenario_of
from tests.twin.hidden_cluster import observed
from twin.analysis.calibration.from_benchmarks import from_benchmarks
from twin.analysis.calibration.from_telemetry import from_telemetry
from twin.analysis.drift import drift_of
from twin.analysis.estimate.points import REQUIRED_COLUMNS, read_points
from twin.analysis.estimate.serving import estimate
from twin.analysis.prediction import predict
from twin.io.records import read_records
from twin.specs.calibration import Calibration

HIDDEN_FACTORS = {
    "compute_efficiency": 0.7,
    "memory_efficiency": 0.7,
    "storage_efficiency": 0.7,
    "transfer_efficiency": 0.7,
    "attention_efficiency": 1.3,
    "layer_s": 1.3,
    "sequence_s": 1.3,
    "launch_s": 1.3,
}
HEADER = "id,model,gpu,framework,attn_tp,num_gpus,isl,osl,concurrency"


def drift_with(calibration, observation):
    cluster = observation.scenario.cluster.model_copy(update={"calibration": calibration})
    predicted = predict(observation.scenario.model_copy(update={"cluster": cluster})).metrics
    return drift_of(predicted, observation.measured)


def test_hidden_parameters_are_learned_from_two_loads_well_enough_for_a_third():
    declared = scenario_of(workload__tool_s=10)
    seen = [observed(declared, HIDDEN_FACTORS, agents) for agents in (150, 350)]
    unseen = observed(declared, HIDDEN_FACTORS, 500)

    result = from_telemetry(seen)

    assert drift_with(declared.cluster.calibration, unseen).ttft_s < -0.2
    for metric, error in drift_with(Calibration(**result.calibration), unseen):
        assert abs(error) < 0.1, metric
    assert result.parameters["storage_efficiency"].determined
    assert not result.parameters["attention_efficiency"].determined


def test_a_table_determines_the_engine_but_not_storage(write, tmp_path):
    rows = [
        f"r,llama-3.3-70b,h200,vllm,{tp},{tp},{isl},512,{clients}"
        for tp in (2, 8)
        for isl in (512, 8192)
        for clients in (1, 8, 48)
    ]
    unmeasured = write("points.csv", "\n".join([HEADER, *rows]))
    truth = Calibration(preset="vllm", memory_efficiency=0.55)
    measured = [estimate(point, truth) for point in read_points(unmeasured)]
    lines = [f"{row},{each.tpot_ms},{each.ttft_ms}" for row, each in zip(rows, measured, strict=True)]
    table = write("measured.csv", "\n".join([f"{HEADER},tpot_ms,ttft_ms", *lines]))
    out = tmp_path / "calibration.yaml"

    result = json.loads(command("twinpath", "calibrate", "--points", table, "--out", out, "--json").stdout)

    parameters = result["parameters"]
    assert parameters["memory_efficiency"]["after"] == pytest.approx(0.55, rel=0.05)
    assert parameters["memory_efficiency"]["determined"]
    assert not parameters["storage_efficiency"]["determined"]
    assert scenario_of(cluster__calibration=out).cluster.calibration.fit.gpus == ("h200",)
    assert yaml.safe_load(out.read_text()) == result["calibration"]
    assert "cannot determine" in command("twinpath", "calibrate", "--points", table).stdout
    assert "has no row" in command("twinpath", "calibrate", "--points", unmeasured).stderr


def test_a_table_corrects_the_ttft_of_an_engine_that_polls_rarely_and_needs_no_fit_if_it_says_so(write):
    rows = [
        f"r,llama-3.3-70b,h200,sglang,4,4,{isl},512,{clients}"
        for isl in (512, 4096)
        for clients in (2, 8, 48)
    ]
    unmeasured = write("points.csv", "\n".join([HEADER, *rows]))
    polling = Calibration(preset="sglang", admission_steps=Calibration(preset="sglang").admission_steps + 15)
    measured = [estimate(each, polling) for each in read_points(unmeasured)]
    lines = [f"{row},{each.tpot_ms},{each.ttft_ms}" for row, each in zip(rows, measured, strict=True)]

    def fit(column, cell):
        table = "\n".join([f"{HEADER},tpot_ms,ttft_ms{column}", *(line + cell for line in lines)])
        return from_benchmarks(read_records(write("measured.csv", table), [REQUIRED_COLUMNS]), "table", [])

    unsaid = fit("", "")
    assert unsaid.parameters["admission_steps"].after > unsaid.parameters["admission_steps"].before
    assert unsaid.error_after < unsaid.error_before / 3
    assert fit(",recv_interval", ",31").error_before == pytest.approx(0, abs=1e-6)


def test_a_calibration_that_the_release_stored_in_full_has_none_of_the_later_costs():
    stored = Calibration.model_validate(
        {"compute_efficiency": 0.5, "kernel_scaling": 1.03, "request_s": 0.09}
    )
    assert stored.front_end_s(input_tokens=50_000) == 0.09
    assert stored.sustained_flops_per_s(peak_tflops=9000) == 9000e12
