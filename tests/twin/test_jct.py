"""Job completion times at the DualPath paper's own sizes. `make bench NAME=accuracy` runs all of its rows."""

from functools import cache
from statistics import fmean

import pytest

from tests.support import play

# Each key is (scenario, workload, agents), and each JCT is in seconds, read off the paper's charts.
FITTED = {
    ("paper-27b", "agent-64k", 512): {"dualpath": 1300, "basic": 2210},
    ("paper-qwen32b", "agent-64k", 64): {"oracle": 1350, "dualpath": 2010, "basic": 2650},
}
NOT_FITTED = {
    ("paper-27b", "agent-32k", 512): {"oracle": 390, "dualpath": 420, "basic": 520},
    ("paper-660b", "agent-32k", 512): {"oracle": 880, "dualpath": 880, "basic": 980},
    ("paper-qwen32b", "agent-32k", 128): {"oracle": 520, "dualpath": 750, "basic": 1050},
}


@cache
def simulated(scenario, workload, agents, policy):
    return play(scenario, policy, workload__preset=workload, workload__agents=agents)


def errors_of(rows):
    return {
        (*run, policy): abs(simulated(*run, policy).jct_s / jct_s - 1)
        for run, jcts in rows.items()
        for policy, jct_s in jcts.items()
    }


@pytest.mark.parametrize(
    ("rows", "max_mean", "max_worst"), [(FITTED, 0.06, 0.17), (NOT_FITTED, 0.09, 0.19)], ids=["fitted", "not"]
)
def test_the_twin_is_near_the_papers_jcts(rows, max_mean, max_worst):
    """The bounds are a little above today's errors, so they guard against a change for the worse."""
    errors = errors_of(rows)
    assert fmean(errors.values()) < max_mean, errors
    assert max(errors.values()) < max_worst, errors


def test_the_second_path_nearly_halves_a_job_that_waits_on_storage():
    one_path = simulated("paper-27b", "agent-64k", 2048, "prefill-only")
    two_paths = simulated("paper-27b", "agent-64k", 2048, "dualpath")
    assert one_path.bottleneck_resource == "prefill_storage_nic"
    assert one_path.read_bytes["decode"] == 0
    # A tie between the read queues goes to prefill, so decode reads a little less: 0.88 as much.
    assert 0.86 < two_paths.read_bytes["decode"] / two_paths.read_bytes["prefill"] <= 1
    assert 1.65 < one_path.jct_s / two_paths.jct_s <= 2


def test_a_run_larger_than_any_that_was_fitted_is_near_the_papers_jct():
    assert simulated("paper-27b", "agent-64k", 2048, "dualpath").jct_s == pytest.approx(4490, rel=0.1)
