import re

import pytest

from tests.support import scenario_of
from twin.analysis.prediction import predict

STEADY = {"workload__agents": 1400, "workload__tool_s": 20, "workload__duration_s": 130}


def test_a_quick_prediction_runs_a_smaller_copy_and_gives_the_whole_clusters_figures():
    scenario = scenario_of("paper-27b", cluster__prefill__nodes=2, cluster__decode__nodes=2, **STEADY)
    whole = predict(scenario)
    quick = predict(scenario, quickly=True)
    assert (whole.factor, quick.factor) == (1, 2)
    assert quick.metrics.requests_per_s == pytest.approx(whole.metrics.requests_per_s, rel=0.05)
    assert quick.metrics.ttft_s == pytest.approx(whole.metrics.ttft_s, rel=0.07)
    assert quick.metrics.tpot_s == pytest.approx(whole.metrics.tpot_s, rel=0.07)
    [busy_rate] = re.findall(r"against ([\d.]+) in the busy part", quick.steady_state.bottleneck)
    assert float(busy_rate) == pytest.approx(whole.metrics.requests_per_s, rel=0.15)


def test_a_quick_prediction_keeps_enough_engines_for_placement_to_matter():
    pool = {"nodes": 2, "hardware": "hgx-h200", "tp": 4, "ep": 4}
    scenario = scenario_of("h200-colocated", cluster__colocated=pool, **STEADY)
    assert predict(scenario, quickly=True).factor == 1
