"""The parts of a cluster's page that change every second, drawn from its status."""

import time
from typing import Any

from dash import html

from controlplane.clusters.models import Cluster
from controlplane.policies import effective
from controlplane.telemetry.state import load_state as watch_of
from dashboard.plots import PATH_NAMES
from twin.specs.policy import Policy
from twin.specs.workload import Slo
from twin.units import UNKNOWN, number, seconds, share, size

Status = dict[str, Any]


def tone_of(status: Status) -> str:
    return (
        "unknown"
        if status["at"] is None
        else {"none": "good", "unknown": "unknown"}.get(status["diagnosis"]["cause"], "bad")
    )


def verdict(status: Status) -> html.Div:
    if status["at"] is None:
        return html.Div(
            [html.H2("No agent is reporting."), html.P("Figures return when one does.")], className="verdict"
        )
    found = status["diagnosis"]
    failures = [
        f"{name} is failing: {why}"
        for name, why in status.get("failed_collectors", {}).items()
        if why not in found["evidence"]
    ]
    failures += [
        f"{node['name']} is stale"
        for node in status.get("nodes", ())
        if node["stale"] and found["cause"] != "unknown"
    ]
    evidence = html.P(f"Evidence: {'; '.join(found['evidence'] + failures[:4])}.")
    return html.Div(
        [html.H2(f"{found['summary']} {found['next_step']}"), evidence],
        className=f"verdict {tone_of(status)}",
    )


def remedy(cause: str, in_force: Policy) -> str | None:
    """Return the preset to try against a limit on reads. `in_force` is the effective policy."""
    if cause in ("storage_nics", "read_backlog") and not in_force.second_path:
        return "dualpath"
    return None if in_force.steer and in_force.keep_in != "none" else "adaptive"


def next_step(status: Status, cluster: Cluster) -> dict[str, Any]:
    """Return the props of the link beside the verdict, which names what a remedy would take."""
    what_if = f"/whatif?cluster={cluster.name}"
    no_remedy = {"children": "Try a change in the twin", "href": what_if, "className": "button"}
    cause = status["diagnosis"]["cause"]
    if status["at"] is None or cause not in ("storage_nics", "store", "read_backlog", "degraded_link"):
        return no_remedy
    watch, now = watch_of(cluster), time.time()
    if not (better := remedy(cause, effective.at_present(cluster, watch, now).policy)):
        return no_remedy
    text = f"Try {better} in the twin"
    href = f"/clusters/{cluster.name}/policy?preset={better}&rehearse=1"
    wanted = Policy(preset=better)
    possible = effective.if_applied(cluster, wanted, watch, now).policy
    if not possible.second_path or (wanted.keep_in != "none" and possible.keep_in == "none"):
        # A rehearsal would show only what these engines can do of it.
        text += " (needs vLLM with a working DualPath connector)"
        href = what_if
    elif not effective.is_steered(cluster, watch, now):
        text += " (needs the gateway)"
    return {"children": text, "href": href, "className": "button primary"}


def tiles(status: Status, slo: Slo) -> list[html.Div]:
    rates = [rate for rate in path_rates(status).values() if rate is not None]
    on_decode = share(status["read_bytes_per_s"]["decode"], sum(rates))
    throughput = f"{number(status['output_tokens_per_s'])} tokens out"
    if (status.get("queued") or 0) >= 1:
        throughput += f"; {number(status['queued'])} queued at the gateway"
    return [
        _latency_tile("TTFT", "first token", status["ttft_s"], slo.ttft_s, slo.statistic),
        _latency_tile("TPOT", "each token", status["tpot_s"], slo.tpot_s, slo.statistic),
        _tile("Requests a second", number(status["requests_per_s"], 1), throughput),
        _tile("KV loaded", size(sum(rates) if rates else None, "/s"), f"{on_decode} through decode"),
        _tile("Prefill's read backlog", seconds(status["read_backlog_s"]["prefill"]), "at full speed"),
        _tile("Cache hits", share(status["hit_rate"]), "of prompt tokens"),
    ]


def path_rates(status: Status) -> dict[str, float | None]:
    return {**status["read_bytes_per_s"], "kept": status.get("kept_bytes_per_s")}


def split_bar(rates: dict[str, float | None]) -> Any:
    if not (total := sum(rate or 0 for rate in rates.values())):
        return UNKNOWN
    shares = {path: rate / total for path, rate in rates.items() if rate and rate >= 0.005 * total}
    parts = [
        html.Span(
            f"{part:.0%}" * (part > 0.14),
            className=path,
            style={"flexGrow": part},
            title=f"{part:.0%} {PATH_NAMES[path]}",
        )
        for path, part in shares.items()
    ]
    return html.Div(parts, className="split")


def path_legend() -> html.Div:
    return html.Div(
        [html.Span(name, className=path) for path, name in PATH_NAMES.items()], className="legend"
    )


def _latency_tile(
    name: str, meaning: str, latency: dict[str, float] | None, limit_s: float, statistic: str
) -> html.Div:
    label = f"{name}: {statistic}, {meaning}"
    if latency is None:
        return _tile(label, UNKNOWN, "not reported")
    over = latency[statistic] > limit_s
    return _tile(
        label,
        seconds(latency[statistic]),
        f"{'over' if over else 'within'} the SLO of {seconds(limit_s)}",
        "bad" * over,
    )


def _tile(label: str, value: str, note: str, tone: str = "") -> html.Div:
    return html.Div([html.Span(label), html.Strong(value), html.Small(note)], className=f"tile {tone}")
