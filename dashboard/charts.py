"""The time charts. Each line names the figure that it draws, so history and pushed points take one path."""

from dataclasses import dataclass
from typing import Any

from twin.specs.workload import Slo

PREFILL, DECODE = "#1f7fc4", "#e69f00"  # blue and orange stay apart for colour-blind readers
MEAN, TAIL, LIMIT, INK, GRID = "#009e73", "#cc79a7", "#d55e00", "#7d8794", "rgba(125,135,148,.2)"
WINDOW_POINTS = 300

Point = dict[str, Any]


@dataclass(frozen=True)
class Line:
    name: str
    path: str
    colour: str

    def value(self, point: Point, scale: float) -> float | None:
        found: Any = point
        for key in self.path.split("."):
            found = found.get(key) if found else None
        return None if found is None else float(found * scale)


@dataclass(frozen=True)
class Chart:
    id: str
    title: str
    meaning: str
    unit: str
    lines: tuple[Line, ...]
    scale: float = 1
    slo_key: str | None = None

    def figure(self, points: list[Point], slo: Slo) -> dict[str, Any]:
        times = [point["at"] * 1000 for point in points]
        traces = [
            {
                "x": times,
                "y": values,
                "name": line.name,
                "mode": "lines",
                "line": {"color": line.colour, "width": 1.5},
            }
            for line, values in zip(self.lines, self.values(points), strict=True)
        ]
        return {"data": traces, "layout": self._layout(slo)}

    def values(self, points: list[Point]) -> list[list[float | None]]:
        return [[line.value(point, self.scale) for point in points] for line in self.lines]

    def _layout(self, slo: Slo) -> dict[str, Any]:
        y_axis: dict[str, Any] = {
            "title": {"text": self.unit, "standoff": 4},
            "gridcolor": GRID,
            "zeroline": False,
            "rangemode": "tozero",
            "range": [0, 102] if self.unit == "%" else None,
        }
        shapes = []
        if self.slo_key:
            limit = getattr(slo, self.slo_key) * self.scale
            label = {
                "text": f"SLO ({slo.statistic})",
                "textposition": "start",
                "yanchor": "top",
                "font": {"color": LIMIT},
            }
            line = {"color": LIMIT, "width": 1, "dash": "dash"}
            shapes = [
                {
                    "type": "line",
                    "xref": "paper",
                    "x0": 0,
                    "x1": 1,
                    "y0": limit,
                    "y1": limit,
                    "line": line,
                    "label": label,
                }
            ]
            y_axis["autorangeoptions"] = {"include": 1.1 * limit}
        return {
            "xaxis": {
                "type": "date",
                "tickformat": "%H:%M:%S",
                "nticks": 4,
                "tickangle": 0,
                "showgrid": False,
            },
            "yaxis": y_axis | {"hoverformat": ".3r", "fixedrange": True},
            "shapes": shapes,
            "margin": {"l": 48, "r": 12, "t": 26, "b": 24},
            "showlegend": True,
            "legend": {"orientation": "h", "x": 0, "y": 1, "yanchor": "bottom", "traceorder": "normal"},
            "font": {"color": INK, "size": 11, "family": "Inter, system-ui, sans-serif"},
            "hovermode": "x",
            "paper_bgcolor": "rgba(0,0,0,0)",
            "plot_bgcolor": "rgba(0,0,0,0)",
        }


def _sides(key: str, suffix: str = "") -> tuple[Line, ...]:
    return Line("prefill", f"{key}.prefill{suffix}", PREFILL), Line("decode", f"{key}.decode{suffix}", DECODE)


def _latency(key: str) -> tuple[Line, ...]:
    return Line("mean", f"{key}.mean", MEAN), Line("p99", f"{key}.p99", TAIL)


CHARTS = (
    Chart(
        "split",
        "Path split",
        "storage reads, by the side that reads",
        "GB/s",
        _sides("read_bytes_per_s"),
        1e-9,
    ),
    Chart("nics", "Storage NIC use", "received, against line rate", "%", _sides("storage_nic_use"), 100),
    Chart("backlog", "Read backlog", "queued reads, at line rate", "s", _sides("read_backlog_s")),
    Chart("queues", "Queues", "waiting at the engines", "requests", _sides("waiting")),
    Chart("ttft", "TTFT", "time to first token, end to end", "s", _latency("ttft_s"), slo_key="ttft_s"),
    Chart("tpot", "TPOT", "time per output token", "ms", _latency("tpot_s"), 1000, slo_key="tpot_s"),
    Chart(
        "legs", "First token by leg", "mean; legs do not add to TTFT", "s", _sides("first_token_s", ".mean")
    ),
    Chart("hbm", "HBM", "KV space that requests hold", "%", _sides("kv_usage"), 100),
)


def with_gaps(points: list[Point], step_s: float) -> list[Point]:
    """Puts an empty point in each gap, so that no line is drawn across it."""
    spaced: list[Point] = []
    for point in points:
        if spaced and point["at"] - spaced[-1]["at"] > 3 * step_s:
            spaced.append({"at": spaced[-1]["at"] + step_s})
        spaced.append(point)
    return spaced
