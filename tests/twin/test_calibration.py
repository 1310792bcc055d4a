import json

import pytest
import yaml

from benchmarks.hidden import observed
from tests.support import command, scenario_of
from twin.analysis.calibration.calibrate import from_telemetry
from twin.analysis.drift import drift_of
from twin.analysis.estimate.points import read_points
from twin.analysis.estimate.serving import estimate
from twin.analysis.observation import predict
from twin.specs.calibration import Calibration

HIDDEN = dict.fromkeys(
    ["compute_efficiency", "memory_efficiency", "storage_efficiency", "transfer_efficiency"], 0.7
)
HIDDEN |= dict.fromkeys(["attention_efficiency", "layer_s", "sequence_s", "launch_s"], 1.3)


def test_hidden_parameters_are_learned_well_enough_for_another_load():
    declared = scenario_of(workload__tool_s=10)
    seen, unseen = (observed(declared, HIDDEN, agents) for agents in (350, 500))
    found = from_telemetry([seen])
    cluster = declared.cluster.model_copy(update={"calibration": Calibration(**found.calibration)})
    before, after = (
        predict(unseen.scenario.model_copy(update={"cluster": each}))[0]
        for each in (declared.cluster, cluster)
    )
    assert drift_of(before, unseen.measured)["ttft_s"] < -0.2
    assert all(abs(error) < 0.1 for error in drift_of(after, unseen.measured).values())
    assert found.parameters["storage_efficiency"].determined
    assert not found.parameters["attention_efficiency"].determined


def test_a_table_determines_the_engine_but_not_storage(write, tmp_path):
    header = "id,model,gpu,framework,attn_tp,num_gpus,isl,osl,concurrency"
    rows = [
        f"r,llama-3.3-70b,h200,vllm,{tp},{tp},{isl},512,{n}"
        for tp in (2, 8)
        for isl in (512, 8192)
        for n in (1, 8, 48)
    ]
    truth = Calibration(preset="vllm", memory_efficiency=0.55)
    measured = [estimate(point, truth) for point in read_points(write("p.csv", "\n".join([header, *rows])))]
    lines = [f"{row},{each.tpot_ms},{each.ttft_ms}" for row, each in zip(rows, measured, strict=True)]
    table = write("m.csv", "\n".join([f"{header},tpot_ms,ttft_ms", *lines]))
    found = json.loads(
        command("twinpath", "calibrate", "--points", table, "--out", tmp_path / "c.yaml", "--json").stdout
    )
    assert found["parameters"]["memory_efficiency"]["after"] == pytest.approx(0.55, rel=0.05)
    assert [
        found["parameters"][name]["determined"] for name in ("memory_efficiency", "storage_efficiency")
    ] == [True, False]
    assert scenario_of(cluster__calibration=tmp_path / "c.yaml").cluster.calibration.fit.gpus == ("h200",)
    assert yaml.safe_load((tmp_path / "c.yaml").read_text()) == found["calibration"]
    assert "has no row" in command("twinpath", "calibrate", "--points", tmp_path / "p.csv").stderr
