"""The parts of a cluster's page that change every second, drawn from its status."""

from collections.abc import Iterable
from typing import Any

from dash import html

from twin.specs.workload import Slo
from twin.units import UNKNOWN, number, seconds, share, size

Status = dict[str, Any]
MOST_ROWS = 48
_WELL = ("reporting", "ready")


def panels(status: Status, slo: Slo) -> dict[str, Any]:
    """Children, by the id of the element that holds them."""
    return {
        "diagnosis": _diagnosis(status),
        "tiles": _tiles(status, slo),
        "nodes": _nodes(status),
        "instances": _instances(status),
    }


def _diagnosis(status: Status) -> html.Div:
    if status["at"] is None:
        return html.Div(
            [html.H2("No agent is reporting."), html.P("Figures return when one does.")], className="verdict"
        )
    found = status["diagnosis"]
    tone = {"none": "good", "unknown": ""}.get(found["cause"], "bad")
    evidence = "; ".join(found["evidence"])
    detail = html.P([f"Evidence: {evidence}. ", html.Strong(found["next_step"])])
    failures = [html.P(f"{name} is failing: {why}") for name, why in status["failed_collectors"].items()]
    return html.Div([html.H2(found["summary"]), detail, *failures[:5]], className=f"verdict {tone}")


def _tiles(status: Status, slo: Slo) -> list[html.Div]:
    reads = [rate for rate in status["read_bytes_per_s"].values() if rate is not None]
    on_decode = share(status["read_bytes_per_s"]["decode"], sum(reads))
    tiers = ", ".join(
        f"{tier} {rate:.0%}" for tier, rate in status["hit_rate_by_tier"].items() if rate >= 0.005
    )
    return [
        _tile("Storage reads", size(sum(reads) if reads else None, "/s"), f"{on_decode} through decode"),
        _tile("Prefill's read backlog", seconds(status["read_backlog_s"]["prefill"]), "at line rate"),
        _latency_tile("TTFT", status["ttft_s"], slo.ttft_s, slo.statistic),
        _latency_tile("TPOT", status["tpot_s"], slo.tpot_s, slo.statistic),
        _tile(
            "Requests a second",
            number(status["requests_per_s"], 1),
            f"{number(status['output_tokens_per_s'])} tokens out",
        ),
        _tile("Cache hits", share(status["hit_rate"]), tiers or "of prompt tokens"),
    ]


def _latency_tile(name: str, latency: dict[str, float] | None, limit_s: float, statistic: str) -> html.Div:
    if latency is None:
        return _tile(f"{name} {statistic}", UNKNOWN, "not reported")
    over = latency[statistic] > limit_s
    note = f"{'over' if over else 'within'} the SLO of {seconds(limit_s)}"
    return _tile(f"{name} {statistic}", seconds(latency[statistic]), note, "bad" * over)


def _tile(label: str, value: str, note: str, tone: str = "") -> html.Div:
    return html.Div([html.Span(label), html.Strong(value), html.Small(note)], className=f"tile {tone}")


def _nodes(status: Status) -> html.Table:
    def state(node: Status) -> str:
        failures = [f"{name}: {detail}" for name, detail in node["failed_collectors"].items()]
        notes = ["drained"] * (node["name"] in status["drained"]) + ["stale"] * node["stale"]
        return "; ".join(notes + node["link_faults"] + failures) or "reporting"

    return _table(
        ["Node", "Role", "Reads", "Storage NIC", "Compute NICs", "State"],
        (
            [
                node["name"],
                node["role"] or UNKNOWN,
                size(node["read_bytes_per_s"], "/s"),
                share(node["storage_nic_use"]),
                share(node["compute_nic_use"]),
                state(node),
            ]
            for node in status["nodes"]
        ),
    )


def _instances(status: Status) -> html.Table:
    return _table(
        ["Instance", "Role", "Waiting", "Running", "KV held", "State"],
        (
            [
                each["name"],
                each["role"] or UNKNOWN,
                number(each["waiting"]),
                number(each["running"]),
                share(each["kv_usage"]),
                ": ".join(filter(None, [each["state"], each["detail"]])),
            ]
            for each in status["instances"]
        ),
    )


def _table(headings: list[str], rows: Iterable[list[str]]) -> html.Table:
    """The last column is the state. Of too many rows, those in trouble come first."""
    every = list(rows)
    if len(every) > MOST_ROWS:
        every.sort(key=lambda row: row[-1] in _WELL)
    body = [html.Tr([html.Td(cell) for cell in row]) for row in every[:MOST_ROWS]]
    if not 0 < len(every) <= MOST_ROWS:
        note = f"and {len(every) - MOST_ROWS} more, in the API" if every else "None reported."
        body.append(html.Tr(html.Td(note, colSpan=len(headings))))
    return html.Table([html.Thead(html.Tr([html.Th(text) for text in headings])), html.Tbody(body)])
