"""A what-if's curves: latency against load for a capacity search, and figures over time for other runs."""

from collections.abc import Callable
from html import escape
from itertools import chain
from math import ceil
from statistics import fmean
from textwrap import wrap
from typing import NamedTuple

from twin.analysis.capacity import Latencies
from twin.analysis.simulation_result import PointRun, WhatIfResult
from twin.reporting.charts import GREY, SERIES_COLOURS, PlotlyJson, TitledFigure, axis, axis_from_zero, figure
from twin.reporting.whatif_tables import row_labels
from twin.simulator.results.result import Result, SloOutcome
from twin.specs.fault import Fault
from twin.units import seconds

DASHES = ("solid", "dash", "dot", "dashdot")
MAX_LINES = len(SERIES_COLOURS) * len(DASHES)
"""Each line has a colour and a dash that no other has together."""
LATENCY_AXIS_IN_SLOS = 2
"""A latency axis ends at this multiple of the loosest SLO, or an overloaded point would flatten the rest."""
MAX_TIME_POINTS = 60
MAX_LEGEND_CHARS = 44
"""A longer line of a legend would not fit a phone."""
FAULT_SHADE = "rgba(213,94,0,.13)"


class _Line(NamedTuple):
    label: str
    run: PointRun
    result: Result
    style: PlotlyJson


class _Interval(NamedTuple):
    ends_s: float
    requests_per_s: float
    ttft_s: float | None


def whatif_curves(whatif: WhatIfResult) -> list[TitledFigure]:
    """Return a line for each point's first seed. A title says so if there are too many to tell apart."""
    points = zip(row_labels(whatif), whatif.first_runs(), strict=True)
    ran = [(label, run, run.result) for label, run in points if run.result]
    lines = [_Line(*point, _style(position)) for position, point in enumerate(ran[:MAX_LINES])]
    searches = [line for line in lines if line.run.capacity]
    ordinary = [line for line in lines if not line.run.capacity]
    charts = _latency_against_load(searches) + _over_time(ordinary)
    if len(lines) == len(ran):
        return charts
    return [
        chart._replace(title=f"{chart.title}, first {MAX_LINES} of {len(ran)} points") for chart in charts
    ]


def _style(position: int) -> PlotlyJson:
    lap, colour = divmod(position, len(SERIES_COLOURS))
    return {"color": SERIES_COLOURS[colour], "dash": DASHES[lap]}


def _latency_against_load(lines: list[_Line]) -> list[TitledFigure]:
    """Return the curves of TTFT and TPOT, for each class if there are classes."""
    class_names: dict[str | None, None] = {}
    for line in lines:
        names: list[str | None] = [*line.result.classes] or [None]
        class_names |= dict.fromkeys(names)
    charts = []
    for name in class_names:
        whose = "" if name is None else f" of {name}"
        having = [line for line in lines if name is None or name in line.result.classes]
        ttft = _latency_curves(having, name, "TTFT", lambda each: each.ttft_s)
        tpot = _latency_curves(having, name, "TPOT", lambda each: each.tpot_s)
        charts.append(TitledFigure(f"TTFT{whose} against load", ttft))
        charts.append(TitledFigure(f"TPOT{whose} against load", tpot))
    return charts


def _latency_curves(
    lines: list[_Line],
    class_name: str | None,
    latency: str,
    seconds_of: Callable[[Latencies | SloOutcome], float | None],
) -> PlotlyJson:
    traces: list[PlotlyJson] = []
    slos = []
    for line in lines:
        probes = line.run.capacity.probes if line.run.capacity else []
        slos.append(line.result.slo if class_name is None else line.result.classes[class_name].slo)
        traces.append(
            {
                "name": escape(line.label),
                "mode": "lines+markers",
                "line": line.style,
                "x": [probe.offered_requests_per_s or probe.requests_per_s for probe in probes],
                "y": [
                    seconds_of(probe if class_name is None else probe.classes[class_name]) for probe in probes
                ],
            }
        )
    limits_s = sorted({seconds_of(slo) or 0 for slo in slos})
    statistics = " or ".join(dict.fromkeys(slo.statistic for slo in slos))
    # Where no load meets the SLO, the axis must still reach the quickest point.
    quickest_s = min(filter(None, chain.from_iterable(trace["y"] for trace in traces)), default=0)
    top_s = LATENCY_AXIS_IN_SLOS * max(limits_s[-1], quickest_s)
    y_axis = axis(f"{latency} {statistics} (s)", range=[0, top_s])
    shapes = [_slo_line(limit_s) for limit_s in limits_s]
    return figure(traces, axis_from_zero("requests sent a second"), y_axis, shapes=shapes)


def _slo_line(limit_s: float) -> PlotlyJson:
    return {
        "type": "line",
        "xref": "paper",
        "x0": 0,
        "x1": 1,
        "y0": limit_s,
        "y1": limit_s,
        "line": {"dash": "dash", "width": 1, "color": GREY},
        "label": {"text": f"SLO {seconds(limit_s)}", "textposition": "start"},
    }


def _over_time(lines: list[_Line]) -> list[TitledFigure]:
    if not lines:
        return []
    series = [_pooled(line) for line in lines]
    faults = dict.fromkeys(
        fault for line in lines for fault in line.run.faults if fault.at_s < _load_ends_s(line)
    )
    ends_s = max(map(_load_ends_s, lines))
    shapes = [_fault_shape(fault, ends_s) for fault in faults]

    def chart(values_of: Callable[[_Interval], float | None], y_title: str) -> PlotlyJson:
        traces = [
            {
                "name": escape(line.label),
                "mode": "lines+markers",  # An interval with no first token has no TTFT, so some stand alone.
                "marker": {"size": 3},
                "line": line.style,
                "x": [interval.ends_s for interval in intervals],
                "y": [values_of(interval) for interval in intervals],
            }
            for line, intervals in zip(lines, series, strict=True)
        ]
        return figure(traces, axis_from_zero("simulated time (s)"), axis_from_zero(y_title), shapes=shapes)

    return [
        TitledFigure("TTFT over time", chart(lambda each: each.ttft_s, "TTFT mean (s)")),
        TitledFigure("Request rate over time", chart(lambda each: each.requests_per_s, "requests a second")),
    ]


def _pooled(line: _Line) -> list[_Interval]:
    """Return the run's intervals while its load lasts, pooled so that chance does not hide the trend."""
    timeline = line.result.timeline
    end_s = _load_ends_s(line)
    recorded = map(_Interval, line.result.use.times_s, timeline.requests_per_s, timeline.ttft_s)
    intervals = [interval for interval in recorded if interval.ends_s <= end_s]
    size = max(1, ceil(len(intervals) / MAX_TIME_POINTS))
    return [_joined(intervals[first : first + size]) for first in range(0, len(intervals), size)]


def _joined(intervals: list[_Interval]) -> _Interval:
    rates = [interval.requests_per_s for interval in intervals]
    ttft_s = fmean([each.ttft_s or 0 for each in intervals], weights=rates) if any(rates) else None
    return _Interval(intervals[-1].ends_s, fmean(rates), ttft_s)


def _load_ends_s(line: _Line) -> float:
    """Return when a steady load stops. The cluster then drains, which would look like a recovery.

    A batch and a trace that is played as recorded are shown to their end.
    """
    parts = line.run.workload_parts
    ends_s = [part["duration_s"] for part in parts if part.get("duration_s")]
    steady = line.result.steady
    if any(part.get("rate") for part in parts) and steady and steady.window:
        ends_s.append(steady.window.to_s)
    return float(max(ends_s, default=line.result.use.times_s[-1]))


def _fault_shape(fault: Fault, chart_ends_s: float) -> PlotlyJson:
    """Return a region for a fault that lasts, or else a line. The legend names it."""
    lasting = f" for {seconds(fault.for_s)}" if fault.for_s else ""
    name = "<br>".join(wrap(f"at {seconds(fault.at_s)}: {fault}{lasting}", MAX_LEGEND_CHARS))
    shape = {"name": name, "showlegend": True, "yref": "paper", "x0": fault.at_s, "y0": 0, "y1": 1}
    if fault.kind == "flush" or (fault.kind == "burst" and not fault.for_s):
        return shape | {"type": "line", "x1": fault.at_s, "line": {"dash": "dot", "width": 1, "color": GREY}}
    ends_s = min(fault.at_s + fault.for_s, chart_ends_s) if fault.for_s else chart_ends_s
    return shape | {
        "type": "rect",
        "x1": ends_s,
        "fillcolor": FAULT_SHADE,
        "line": {"width": 0},
        "layer": "below",
    }
