"""The diagram of KV flowing from the store to the GPUs of prefill and decode.

A band's width is its bandwidth. The pale track behind a band is the line rate of that pool's storage NICs.
"""

from collections.abc import Sequence
from typing import Any, NamedTuple

from dashboard.cluster.path_split import RETAINED, bytes_per_s_by_path, total_of_known
from dashboard.plots import PALE_GREY, PATH_COLOURS, Figure, styled
from twin.reporting.charts import GREY
from twin.specs.roles import DISAGGREGATED_ROLES, Role
from twin.telemetry.figures import Figures
from twin.telemetry.views import NodeView
from twin.units import number, share, size

WIDEST_BAND_PX = 30
THINNEST_BAND_PX = 1
HAND_OVER_LINE_PX = 2
SMALL_BOX_PX = 32
"""A box of this height just holds its two lines of text."""


class Position(NamedTuple):
    """A position is in percent of the diagram's width and height, from its lower left corner."""

    x: float
    y: float


# Three columns of boxes are the most that fit a phone, so decode stands below prefill.
STORE = Position(10, 65)
PREFILL = Position(87, 65)
DECODE = Position(87, 14)
PATH_BOXES = {"prefill": Position(46, 82), "decode": Position(46, 48), RETAINED: Position(46, 14)}

# Bands meet a box at different heights, so that they do not cover each other.
STORE_EXITS = {"prefill": Position(10, 72.7), "decode": Position(10, 57.3)}
PREFILL_ENTRIES = {"prefill": Position(87, 76.3), "decode": Position(87, 65), RETAINED: Position(87, 53.7)}


def flow_diagram(figures: Figures, nodes: Sequence[NodeView] = ()) -> Figure:
    hidden_axis = {"visible": False, "range": [0, 100]}
    layout = {
        "xaxis": hidden_axis,
        "yaxis": hidden_axis,
        "shapes": _bands(figures, nodes),
        "annotations": _boxes(figures),
        "margin": {"l": 4, "r": 4, "t": 4, "b": 4},
    }
    return styled({"data": [], "layout": layout})


def _bands(figures: Figures, nodes: Sequence[NodeView]) -> list[dict[str, Any]]:
    rates = bytes_per_s_by_path(figures, DISAGGREGATED_ROLES)
    line_rates = {role: _line_rate(figures, nodes, role) for role in DISAGGREGATED_ROLES}
    highest_rate = max((rate for rate in [*rates.values(), *line_rates.values()] if rate), default=1)

    bands = []
    for role, line_rate in line_rates.items():
        if line_rate:
            width_px = WIDEST_BAND_PX * line_rate / highest_rate
            bands.append(_band(STORE_EXITS[role], PATH_BOXES[role], PALE_GREY, width_px))
    for path, rate in rates.items():
        width_px = max(THINNEST_BAND_PX, WIDEST_BAND_PX * (rate or 0) / highest_rate)
        colour = PATH_COLOURS[path]
        if path in STORE_EXITS:
            bands.append(_band(STORE_EXITS[path], PATH_BOXES[path], colour, width_px, dotted=not rate))
        bands.append(_band(PATH_BOXES[path], PREFILL_ENTRIES[path], colour, width_px, dotted=not rate))
    bands.append(_band(PREFILL, DECODE, GREY, HAND_OVER_LINE_PX))
    return bands


def _line_rate(figures: Figures, nodes: Sequence[NodeView], role: Role) -> float | None:
    """Return the line rate of a pool's storage NICs, in bytes a second."""
    reported = sum(node.storage_bytes_per_s or 0 for node in nodes if node.role == role)
    if reported:
        return reported
    # A past range has no nodes, but a pool that was reading shows its line rate through its utilisation.
    read_rate = figures.read_bytes_per_s.of(role)
    utilisation = figures.storage_nic_use.of(role)
    if read_rate and utilisation:
        return read_rate / utilisation
    return None


def _band(
    start: Position, end: Position, colour: str, width_px: float, dotted: bool = False
) -> dict[str, Any]:
    """Return an S-shaped curve that leaves and arrives horizontally."""
    middle_x = (start.x + end.x) / 2
    return {
        "type": "path",
        "path": f"M{start.x},{start.y} C{middle_x},{start.y} {middle_x},{end.y} {end.x},{end.y}",
        "line": {"color": colour, "width": round(width_px, 1), "dash": "dot" if dotted else "solid"},
    }


def _boxes(figures: Figures) -> list[dict[str, Any]]:
    total_read = total_of_known({role: figures.read_bytes_per_s.of(role) for role in DISAGGREGATED_ROLES})
    return [
        *(_storage_nics_box(figures, role) for role in DISAGGREGATED_ROLES),
        _box(PATH_BOXES[RETAINED], "Decode's retained KV", size(figures.kept_bytes_per_s, "/s")),
        _box(STORE, "Storage", size(total_read, "/s"), height_px=54),
        _box(PREFILL, "Prefill", f"{number(figures.waiting.prefill)} waiting", height_px=66),
        _box(DECODE, "Decode", f"{number(figures.running.decode)} running"),
    ]


def _storage_nics_box(figures: Figures, role: Role) -> dict[str, Any]:
    detail = size(figures.read_bytes_per_s.of(role), "/s")
    utilisation = figures.storage_nic_use.of(role)
    if utilisation is not None:
        detail += f", {share(utilisation)} busy"
    return _box(PATH_BOXES[role], f"{role.capitalize()}'s storage NICs", detail)


def _box(centre: Position, title: str, detail: str, height_px: int = SMALL_BOX_PX) -> dict[str, Any]:
    return {
        "x": centre.x,
        "y": centre.y,
        "text": f"<b>{title}</b><br>{detail}",
        "showarrow": False,
        "xanchor": "center",
        "borderpad": 4,
        "height": height_px,
        "bordercolor": GREY,
        "bgcolor": "#fff",
    }
