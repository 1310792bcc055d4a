"""The row of headline figures on a cluster's overview."""

from dash import html

from dashboard.cluster.path_split import bytes_per_s_by_path, total_of_known
from twin.specs.workload import Slo
from twin.telemetry.figures import Figures
from twin.telemetry.histograms import Latency
from twin.units import UNKNOWN, number, seconds, share, size


def tiles(figures: Figures, slo: Slo) -> list[html.Div]:
    return [
        _latency_tile("TTFT", "first token", judged_latency_s(figures.ttft_s, slo), slo.ttft_s, slo),
        _latency_tile("TPOT", "per token", judged_latency_s(figures.tpot_s, slo), slo.tpot_s, slo),
        _throughput_tile(figures),
        _kv_loaded_tile(figures),
        _tile("Prefill's read backlog", seconds(figures.read_backlog_s.prefill), "to clear at full speed"),
        _tile("Cache hit rate", share(figures.hit_rate), "of prompt tokens"),
    ]


def judged_latency_s(latency: Latency | None, slo: Slo) -> float | None:
    """Return the statistic of the latency that the SLO limits."""
    if latency is None:
        return None
    return latency.p99 if slo.statistic == "p99" else latency.mean


def _latency_tile(name: str, meaning: str, latency_s: float | None, limit_s: float, slo: Slo) -> html.Div:
    label = f"{name} {slo.statistic} ({meaning})"
    if latency_s is None:
        return _tile(label, UNKNOWN, "not reported")
    if latency_s > limit_s:
        return _tile(label, seconds(latency_s), f"over the SLO of {seconds(limit_s)}", alarming=True)
    return _tile(label, seconds(latency_s), f"within the SLO of {seconds(limit_s)}")


def _throughput_tile(figures: Figures) -> html.Div:
    notes = []
    if figures.output_tokens_per_s is not None:
        notes.append(f"{number(figures.output_tokens_per_s)} output tokens/s")
    if figures.queued is not None and figures.queued >= 1:
        notes.append(f"{number(figures.queued)} queued at the gateway")
    return _tile("Requests a second", number(figures.requests_per_s, 1), "; ".join(notes))


def _kv_loaded_tile(figures: Figures) -> html.Div:
    total = total_of_known(bytes_per_s_by_path(figures))
    read_by_decode = figures.read_bytes_per_s.decode
    note = f"{share(read_by_decode, total)} through decode" if total and read_by_decode is not None else ""
    return _tile("KV loaded", size(total, "/s"), note)


def _tile(label: str, value: str, note: str, *, alarming: bool = False) -> html.Div:
    classes = "tile bad" if alarming else "tile"
    return html.Div([html.Span(label), html.Strong(value), html.Small(note)], className=classes)
