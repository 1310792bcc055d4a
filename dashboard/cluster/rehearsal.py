"""The twin's prediction of a cluster before and after a change of policy."""

from typing import Any

from dash import html

from controlplane.predictions.schemas import Rehearsal
from dashboard.cluster.path_split import split_bar, split_legend
from dashboard.tables import table
from dashboard.widgets import bullets, indicator
from twin.analysis.prediction import PredictedSteadyState
from twin.units import number, seconds


def rehearsal_report(rehearsal: Rehearsal, preset: str) -> list[Any]:
    before = _cells_by_label(rehearsal.before)
    after = _cells_by_label(rehearsal.after)
    rows = [[label, before[label], after[label]] for label in before]
    return [
        table(["", "Before", f"After, with {preset}"], rows),
        split_legend(),
        html.H3("The bottleneck after the change"),
        html.P(rehearsal.after.bottleneck),
        *(html.Small(f"On these engines, {limit}.") for limit in rehearsal.limits),
        html.Details([html.Summary("What the twin assumed"), bullets(rehearsal.assumptions)]),
    ]


def _cells_by_label(predicted: PredictedSteadyState) -> dict[str, Any]:
    return {
        "SLO": indicator("met", "good") if predicted.within_slo else indicator("missed", "bad"),
        "TTFT mean": seconds(predicted.ttft_s.mean),
        "TTFT p99": seconds(predicted.ttft_s.p99),
        "TPOT mean": seconds(predicted.tpot_s.mean),
        "TPOT p99": seconds(predicted.tpot_s.p99),
        "Requests a second": number(predicted.requests_per_s, 1),
        "Path split": split_bar(predicted.path_split),
    }
