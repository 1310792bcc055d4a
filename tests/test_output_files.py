"""No command's output may overwrite one of its inputs, or another of its outputs."""

import os
from pathlib import Path

import pytest
from typer.testing import CliRunner

from agents.cli import app as agent_app
from controlplane.cli.main import app as twinpath_app
from tests.support import TURNS
from twin.io.console import require_writable

APPS = {"twinpath": twinpath_app, "twinpath-agent": agent_app}
TRACE = f"{TURNS}a,900,5,0,\n"
FILES = {
    "t.csv": TRACE,
    "traces/t.csv": TRACE,
    "s.yaml": "{preset: paper-27b, workload: {preset: null, trace: t.csv}, cluster: {calibration: c.yaml}}",
    "c.yaml": "preset: generic",
    "node.yaml": "preset: hgx-h200",
    "report.json": "{}",
    "targets.json": "[]",
}


@pytest.fixture
def folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    monkeypatch.delenv("TWINPATH_SERVER", raising=False)
    Path("traces").mkdir()
    for name, text in FILES.items():
        Path(name).write_text(text)
    Path("symbolic.csv").symlink_to("t.csv")
    Path("hard.csv").hardlink_to("t.csv")


@pytest.mark.parametrize(
    "line",
    [
        "twinpath simulate paper-27b --trace t.csv --reference --timeline t.csv",
        "twinpath simulate s.yaml --reference --timeline s.yaml",
        "twinpath compare paper-27b --policy basic --trace t.csv --html symbolic.csv",
        "twinpath compare paper-27b --policy basic --trace traces --html traces/t.csv",
        "twinpath compare s.yaml --policy basic --html c.yaml",
        "twinpath compare paper-27b s.yaml --csv t.csv",
        "twinpath simulate s.yaml --csv t.csv",
        "twinpath simulate s.yaml --reference --timeline new --html new",
        "twinpath whatif run paper-27b --trace t.csv --csv hard.csv",
        "twinpath whatif run paper-27b --set cluster.calibration=c.yaml --csv c.yaml",
        "twinpath whatif run s.yaml --csv t.csv",
        "twinpath whatif run --cluster demo --trace t.csv --csv t.csv",
        "twinpath whatif run s.yaml --csv new --html traces/../new",
        "twinpath whatif show 1 --csv new --html new",
        "twinpath plan paper-27b --gpus 16 --hardware node.yaml=3 --html node.yaml",
        "twinpath calibrate --points t.csv --out t.csv",
        "twinpath calibrate --probe report.json --out report.json",
        "twinpath-agent emulate s.yaml --manifest s.yaml",
        "twinpath-agent gateway --cluster demo --state t.csv --record t.csv",
        "twinpath-agent run --file-sd targets.json --spool targets.json",
        "twinpath-agent probe run s.yaml --storage . --host prefill-0=http://127.0.0.1:7600 --out t.csv",
    ],
)
def test_an_output_that_would_overwrite_another_file_is_refused(folder, line):
    program, *arguments = line.split()
    result = CliRunner().invoke(APPS[program], arguments)
    assert (result.exit_code, "would overwrite" in result.stderr) == (2, True), result.output
    assert {name: Path(name).read_text() for name in FILES} == FILES
    assert not Path("new").exists()


def test_an_earlier_output_may_be_replaced_and_a_device_shared(folder):
    require_writable({"--csv": Path("report.json")}, [Path("t.csv")])
    require_writable({"--csv": Path(os.devnull), "--html": Path(os.devnull)})


@pytest.mark.usefixtures("folder")
@pytest.mark.parametrize("line", ["simulate s.yaml --csv lost", "cache s.yaml --html lost"])
def test_a_write_that_fails_is_one_line_of_error(line):
    Path("lost").symlink_to("unmounted/file")
    result = CliRunner().invoke(twinpath_app, line.split())
    assert result.exit_code == 2
    assert "cannot write lost: No such file or directory" in result.stderr
