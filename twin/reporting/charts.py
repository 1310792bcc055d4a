"""A finished what-if or plan as Plotly figures, in plain dicts, for the dashboard and the report alike."""

from collections import defaultdict
from collections.abc import Iterator
from html import escape
from typing import Any

from twin.analysis.planner.answer import Placed
from twin.reporting.whatif_tables import FIGURES, Json, row_label
from twin.specs.fault import Fault

COLOURS = ("#cc79a7", "#56b4e9", "#d55e00", "#7d8794", "#8c6bb1", "#b5a300", "#8c564b", "#17becf")
"""None is the colour of a path."""
MOST_LINES = len(COLOURS)
_UNITS = {"jct_s": "s", "ttft_mean_s": "s", "tpot_mean_s": "s"}


def figures(document: Json) -> Iterator[tuple[str, Json]]:
    """Each with its title. Plotly reads markup in text, so what users wrote is escaped."""
    if answer := document.get("answer"):
        yield "Pareto front", _front(answer)
        return
    rows = [row for row in document["rows"] if row["figures"]]
    if not rows:
        return
    lead = next(
        name
        for name in ("capacity_requests_per_s", "jct_s", "requests_per_s")
        if _leads(name, document, rows)
    )
    for name in (lead, "ttft_mean_s") if len(rows) > 1 else ():
        yield (
            FIGURES[name][0][0].upper() + FIGURES[name][0][1:],
            _heat_map(rows, name) if len(rows[0]["settings"]) == 2 else _bars(rows, name),
        )
    done = [run for run in document["runs"] if run["outcome"] and run["outcome"]["result"]]
    runs = list({row_label(run): run for run in reversed(done)}.values())[::-1][:MOST_LINES]
    slo = runs[0]["outcome"]["result"]["slo"]
    if runs[0]["outcome"]["capacity"]:
        for key, name in ("ttft_s", "TTFT"), ("tpot_s", "TPOT"):
            yield f"{name} against load", _against_load(runs, key, f"{name} {slo['statistic']}, s", slo[key])
    else:
        for key, title, unit in (
            ("ttft_s", "TTFT over time", "mean, s"),
            ("requests_per_s", "Requests over time", "a second"),
        ):
            yield title, _over_time(runs, key, unit, document["input"]["scenario"].get("faults", ()))


def _leads(name: str, document: Json, rows: list[Json]) -> bool:
    paced = any(
        (run["outcome"] or {}).get("result") and run["outcome"]["result"]["jct_set_by"] != "cluster"
        for run in document["runs"]
    )
    return name == "requests_per_s" or (
        any(row["figures"].get(name) for row in rows) and not (name == "jct_s" and paced)
    )


def _mean(row: Json, name: str) -> float | None:
    return (row["figures"].get(name) or {}).get("mean")


def _title(name: str) -> str:
    return ", ".join(filter(None, [FIGURES[name][0], _UNITS.get(name)]))


def _figure(data: list[Json], x: str, y: str, **layout: Any) -> Json:
    axes = {"xaxis": {"title": {"text": x}}, "yaxis": {"title": {"text": y}}}
    for name, axis in axes.items():
        axis |= {"automargin": True} | layout.pop(name, {})
    return {
        "data": data,
        "layout": axes
        | {"colorway": COLOURS, "legend": {"orientation": "h", "y": 1, "yanchor": "bottom"}}
        | layout,
    }


def _bars(rows: list[Json], name: str) -> Json:
    halves = [
        each["high"] - each["mean"] if (each := row["figures"].get(name)) and each["high"] else 0
        for row in rows
    ]
    bars = {
        "type": "bar",
        "x": [escape(", ".join(map(str, row["settings"].values()))[:60]) for row in rows],
        "y": [_mean(row, name) for row in rows],
        "error_y": {"array": halves, "visible": any(halves), "color": COLOURS[3]},
        "marker": {
            "color": [
                COLOURS[at % MOST_LINES] if len(rows) <= MOST_LINES else COLOURS[1] for at in range(len(rows))
            ]
        },
    }
    return _figure([bars], escape(", ".join(rows[0]["settings"])), _title(name), xaxis={"type": "category"})


def _heat_map(rows: list[Json], name: str) -> Json:
    across, down = rows[0]["settings"]
    cells = {
        "type": "heatmap",
        "x": [escape(str(row["settings"][across])[:60]) for row in rows],
        "y": [escape(str(row["settings"][down])[:60]) for row in rows],
        "z": [_mean(row, name) for row in rows],
        "texttemplate": "%{z:,.3r}",
        "colorscale": "Cividis",
        "colorbar": {"title": {"text": _title(name), "side": "right"}, "thickness": 10},
        "xgap": 2,
        "ygap": 2,
    }
    return _figure(
        [cells], across, down, xaxis={"type": "category"}, yaxis={"type": "category", "showgrid": False}
    )


def _against_load(runs: list[Json], key: str, title: str, limit_s: float) -> Json:
    lines = [
        {
            "name": escape(row_label(run)),
            "mode": "lines+markers",
            "x": [probe["requests_per_s"] for probe in run["outcome"]["capacity"]["probes"]],
            "y": [probe[key] for probe in run["outcome"]["capacity"]["probes"]],
        }
        for run in runs
    ]
    slo = {"type": "line", "xref": "paper", "x0": 0, "x1": 1, "y0": limit_s, "y1": limit_s}
    slo |= {
        "line": {"dash": "dash", "width": 1, "color": COLOURS[3]},
        "label": {"text": "SLO", "textposition": "start"},
    }
    return _figure(
        lines,
        "requests served a second",
        title,
        shapes=[slo],
        xaxis={"rangemode": "tozero"},
        yaxis={"range": [0, 2 * limit_s]},
    )


def _over_time(runs: list[Json], key: str, unit: str, faults: list[Json]) -> Json:
    results = {row_label(run): run["outcome"]["result"] for run in runs}
    lines = [
        {"name": escape(label), "mode": "lines", "x": result["use"]["times_s"], "y": result["timeline"][key]}
        for label, result in results.items()
    ]
    marks = [
        {"type": "line", "yref": "paper", "y0": 0, "y1": 1, "x0": fault["at_s"], "x1": fault["at_s"]}
        | {"line": {"dash": "dot", "width": 1, "color": COLOURS[3]}}
        | {
            "label": {
                "text": str(Fault(**fault)),
                "textposition": "end",
                "textangle": 0,
                "font": {"size": 10},
                "xanchor": "left",
                "yanchor": "top",
            }
        }
        for fault in faults
    ]
    return _figure(lines, "simulated time, s", unit, shapes=marks, yaxis={"rangemode": "tozero"})


def _front(answer: Json) -> Json:
    kinds = defaultdict[str, list[Json]](list)
    for choice in answer["front"] + [each for each in answer["by_hardware"] if each not in answer["front"]]:
        kinds[choice["hardware"]].append(choice)
    priced = any(choice["cost_per_hour"] for choice in answer["front"])
    points = [
        {
            "name": escape(hardware),
            "mode": "markers",
            "marker": {"size": 11},
            "x": [each["cost_per_hour"] or each["gpus"] for each in choices],
            "y": [each["requests_per_s"] for each in choices],
            "text": [
                "<br>".join(f"{role} {Placed(**side)}" for role, side in each["sides"].items())
                for each in choices
            ],
        }
        for hardware, choices in kinds.items()
    ]
    zero = {"rangemode": "tozero"}
    return _figure(
        points,
        "cost an hour" if priced else "GPUs",
        "requests/s within the SLO",
        xaxis=zero,
        yaxis=zero,
        showlegend=True,
    )
