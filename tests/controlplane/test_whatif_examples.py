"""The examples that the what-if form shows apply to every kind of cluster."""

import pytest

from dashboard.pages.whatif import EXAMPLE_FAULT, EXAMPLE_SWEEP
from dashboard.starting_point.fields import EXAMPLE_SETTING
from tests.support import command


@pytest.mark.parametrize("preset", ["h200-colocated", "h200-disaggregated"])
def test_the_forms_examples_run(preset):
    settings = [EXAMPLE_SETTING, f"faults=[{EXAMPLE_FAULT}]", "workload.agents=2"]
    options = [part for setting in settings for part in ("--set", setting)]
    run = command("twinpath", "whatif", "run", preset, *options, "--vary", EXAMPLE_SWEEP)
    assert run.returncode == 0, run.stderr
    assert "cannot run" not in run.stdout
