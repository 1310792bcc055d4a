"""The twin's known error is the one that the accuracy pages measure."""

import re

import pytest

from tests.support import ROOT, TURNS, play, scenario_of
from twin.analysis.uncertainty import INSIDE_FIT, OUTSIDE_FIT, known_error, known_error_of, range_around


def percent_after(label, page):
    text = (ROOT / "docs" / page).read_text()
    return float(re.search(rf"{label}([\d.]+)%", text)[1]) / 100


def test_the_errors_inside_the_fit_are_the_measured_medians():
    labels = ["throughput, saturated", "TTFT, below saturation", "TPOT, below saturation"]
    measured = [percent_after(rf"{label} \| ", "accuracy-cached.md") for label in labels]
    assert [INSIDE_FIT.throughput, INSIDE_FIT.ttft, INSIDE_FIT.tpot] == pytest.approx(measured, abs=0.01)


def test_the_errors_outside_the_fit_are_the_worst_that_were_left_out():
    text = (ROOT / "docs" / "accuracy.md").read_text()
    pairs = re.findall(r"\| (?:colocated|disaggregated) \| \d+ \| (.*?) \| .*?\| ([\d.]+)% \|", text)
    worst_tpot = max(float(tpot[:-1]) for tpot, _ in pairs if tpot.endswith("%")) / 100
    worst_ttft = max(float(ttft) for _, ttft in pairs) / 100
    worst_jct = percent_after(r"runs left out of the fit .*? worst ", "accuracy.md")
    errors = [OUTSIDE_FIT.jct, OUTSIDE_FIT.ttft, OUTSIDE_FIT.tpot]
    assert errors == pytest.approx([worst_jct, worst_ttft, worst_tpot], abs=0.01)


def test_the_error_is_larger_for_a_gpu_or_a_context_that_was_not_fitted(write):
    assert known_error(scenario_of()) is INSIDE_FIT
    assert known_error(scenario_of(cluster__decode__hardware="hgx-b200")) is OUTSIDE_FIT
    assert known_error(scenario_of(), longest_tokens=100_000) is OUTSIDE_FIT
    assert known_error_of(play(trace=write("short.csv", f"{TURNS}a,900,5,0,\n"))) is INSIDE_FIT
    assert known_error_of(play(trace=write("long.csv", f"{TURNS}a,90000,5,0,\n"))) is OUTSIDE_FIT


def test_a_range_joins_both_errors_and_stays_above_zero():
    assert range_around(100, 0.3, 40) == (50, 150)
    assert range_around(1, 0.3, 5).low == 0
