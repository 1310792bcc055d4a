"""The time charts. Each line names the figure that it draws, so history and pushed points take one path."""

from dataclasses import dataclass
from html import escape
from typing import Any

from dash import html

from dashboard.cluster.marks import Mark
from dashboard.cluster.span import Span
from dashboard.plots import LIMIT, PATHS, PINK, SKY, SLATE, Figure, blank, styled
from dashboard.widgets import moment
from twin.specs.workload import Slo

Point = dict[str, Any]


@dataclass(frozen=True)
class Line:
    name: str
    path: str
    colour: str
    dash: str = "solid"

    def value(self, point: Point, scale: float) -> float | None:
        found: Any = point
        for key in self.path.split("."):
            found = found.get(key) if found else None
        return None if found is None else float(f"{found * scale:.4g}")


@dataclass(frozen=True)
class Chart:
    id: str
    title: str
    meaning: str
    unit: str
    lines: tuple[Line, ...]
    scale: float = 1
    slo_key: str | None = None
    missing: str = "No agent has reported this."

    def legend(self) -> html.Div:
        """Plotly's own takes twice the room, and longer to draw."""
        return html.Div(
            [html.Span(line.name, className=line.dash, style={"--path": line.colour}) for line in self.lines],
            className="legend",
        )

    def values(self, points: list[Point]) -> list[list[float | None]]:
        return [[line.value(point, self.scale) for point in points] for line in self.lines]

    def figure(
        self, points: list[Point], span: Span, slo: Slo, marks: list[Mark], labelled: bool = False
    ) -> Figure:
        times, values = [moment(point["at"]) for point in points], self.values(points)
        if all(value is None for line in values for value in line):
            return blank(self.missing if points else "Nothing was reported in this time.")
        traces = [
            {
                "x": times,
                "y": ys,
                "name": line.name,
                "mode": "lines",
                "line": {"color": line.colour, "width": 1.5, "dash": line.dash},
            }
            for line, ys in zip(self.lines, values, strict=True)
        ]
        y_axis: dict[str, Any] = {
            "title": {"text": self.unit},
            "rangemode": "tozero",
            "hoverformat": ".3r",
            "fixedrange": True,
        }
        y_axis |= {"range": [0, 102]} if self.unit == "%" else {}
        shapes = [_mark(mark, labelled) for mark in marks]
        if self.slo_key:
            limit = getattr(slo, self.slo_key) * self.scale
            label = {"text": f"SLO on the {slo.statistic}", "textposition": "start", "yanchor": "top"}
            across = {"type": "line", "xref": "paper", "x0": 0, "x1": 1, "y0": limit, "y1": limit}
            shapes.append(across | {"line": {"color": LIMIT, "width": 1, "dash": "dash"}, "label": label})
            y_axis["autorangeoptions"] = {"include": 1.1 * limit}
        layout = {
            "xaxis": time_axis(span),
            "yaxis": y_axis,
            "shapes": shapes,
            "showlegend": False,
            "margin": {"t": 16 if labelled else 6},
            "hovermode": "x",
        }
        return styled({"data": traces, "layout": layout})


def time_axis(span: Span) -> dict[str, Any]:
    form = "%H:%M:%S" if span.seconds < 240 else "%H:%M" if span.seconds <= 86400 else "%b %d"
    axis = {"type": "date", "tickformat": form, "hoverformat": "%b %d %H:%M:%S", "nticks": 5, "tickangle": 0}
    return axis | {"range": [moment(span.since), moment(span.until)]}


def _mark(mark: Mark, labelled: bool) -> dict[str, Any]:
    """Plotly reads markup in a label."""
    down = {"type": "line", "yref": "paper", "y0": 0, "y1": 1, "x0": moment(mark.at), "x1": moment(mark.at)}
    label = {
        "text": escape(mark.label[:60], quote=False),
        "textposition": "start" if mark.fault else "end",
        "yanchor": "bottom",
        "xanchor": "right",
        "textangle": 0,
        "font": {"size": 10},
    }
    return (
        down
        | {"line": {"color": LIMIT if mark.fault else SLATE, "width": 1, "dash": "dot"}}
        | ({"label": label} if labelled else {})
    )


def _sides(key: str, suffix: str = "") -> tuple[Line, ...]:
    return tuple(Line(side, f"{key}.{side}{suffix}", PATHS[side]) for side in ("prefill", "decode"))


def _latency(key: str) -> tuple[Line, ...]:
    return Line("mean", f"{key}.mean", SLATE), Line("p50", f"{key}.p50", SKY), Line("p99", f"{key}.p99", PINK)


_SHORT_PHASES = {
    "schedule": "placing",
    "read_wait": "queue",
    "read": "read",
    "prefill_wait": "wait",
    "prefill": "pass",
}
_COLOURS = SLATE, PINK, SKY, "#8c6bb1", "#b5a300"
_TIERS = {"storage": "storage", "hbm": "HBM", "dram": "DRAM", "unknown": "other"}
_ASKED = [
    Line(f"asked of {side}", f"asked_bytes_per_s.{side}", PATHS[side], "dot")
    for side in ("prefill", "decode")
]
CHARTS = (
    Chart(
        "split",
        "Path split",
        "solid: bytes reported; dotted: what a gateway asked for, estimated",
        "GB/s",
        (*_sides("read_bytes_per_s"), Line("kept", "kept_bytes_per_s", PATHS["kept"]), *_ASKED),
        1e-9,
    ),
    Chart(
        "ttft",
        "TTFT",
        "time to first token",
        "s",
        _latency("ttft_s"),
        slo_key="ttft_s",
        missing="No router reports it: see --router-ttft.",
    ),
    Chart("tpot", "TPOT", "time per output token", "ms", _latency("tpot_s"), 1000, slo_key="tpot_s"),
    Chart(
        "phases",
        "TTFT by phase",
        "means, in order",
        "s",
        tuple(
            Line(name, f"ttft_phases_s.{phase}", colour)
            for (phase, name), colour in zip(_SHORT_PHASES.items(), _COLOURS, strict=True)
        ),
        missing="Only a gateway or a twin reports phases.",
    ),
    Chart(
        "hits",
        "Cache hits by tier",
        "of prompt tokens",
        "%",
        (
            *(
                Line(name, f"hit_rate_by_tier.{tier}", colour)
                for (tier, name), colour in zip(_TIERS.items(), _COLOURS, strict=False)
            ),
            Line("kept", "hit_rate_by_tier.decode", PATHS["kept"]),
        ),
        100,
    ),
    Chart(
        "backlog",
        "Read backlog",
        "queued reads, at full speed",
        "s",
        _sides("read_backlog_s"),
        missing="Only engines with the DualPath connector expose it.",
    ),
    Chart("nics", "Storage NIC use", "all that they receive", "%", _sides("storage_nic_use"), 100),
    Chart(
        "queues",
        "Queues",
        "waiting at the engines, and at the gateway",
        "requests",
        (*_sides("waiting"), Line("gateway", "queued", SLATE)),
    ),
    Chart("legs", "First token by leg", "means; legs do not add", "s", _sides("first_token_s", ".mean")),
)
PREDICTED = tuple(
    Chart(
        f"predicted-{key}",
        title,
        "",
        unit,
        (Line("reported", f"measured.{key}", SLATE), Line("predicted", f"predicted.{key}", PINK)),
        scale,
    )
    for key, title, unit, scale in (
        ("ttft_s", "Mean TTFT", "s", 1),
        ("tpot_s", "Mean TPOT", "ms", 1000),
        ("requests_per_s", "Requests", "a second", 1),
    )
)


def with_gaps(points: list[Point], step_s: float) -> list[Point]:
    """Puts an empty point in each gap, so that no line is drawn across it."""
    spaced: list[Point] = []
    for point in points:
        if spaced and point["at"] - spaced[-1]["at"] > 1.5 * step_s + 1.5:
            spaced.append({"at": spaced[-1]["at"] + step_s})
        spaced.append(point)
    return spaced
