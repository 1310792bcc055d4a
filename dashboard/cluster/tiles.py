"""The row of headline figures on a cluster's overview."""

from dash import html

from dashboard.cluster.path_split import bytes_per_s_by_path, total_of_known
from twin.specs.workload import Slo
from twin.telemetry.cluster_state import DiagnosedFigures
from twin.telemetry.figures import Figures
from twin.telemetry.histograms import Latency
from twin.telemetry.shape import ClusterShape
from twin.units import UNKNOWN, number, per_second, seconds, share, size


def tiles(figures: DiagnosedFigures, slo: Slo) -> list[html.Div]:
    shape = figures.shape
    ttft = whole_ttft_s(figures, shape)
    ttft_meaning = "at the engines" if ttft and not figures.ttft_s else "first token"
    parts = [
        _latency_tile("TTFT", ttft_meaning, ttft, None if figures.has_ttft_by_class else slo.ttft_s, slo),
        _latency_tile(
            "TPOT", "per token", figures.tpot_s, None if figures.has_tpot_by_class else slo.tpot_s, slo
        ),
        _throughput_tile(figures),
    ]
    if shape.has_store:
        parts.append(_kv_loaded_tile(figures))
    if shape.has_read_paths:
        parts.append(
            _tile("Prefill's read backlog", seconds(figures.read_backlog_s.prefill), "to clear at full speed")
        )
    else:
        parts += [_kv_usage_tile(figures), _preemptions_tile(figures)]
    return [*parts, _tile("Cache hit rate", share(figures.hit_rate), "of prompt tokens")]


def whole_ttft_s(figures: Figures, shape: ClusterShape) -> Latency | None:
    """Return the router's TTFT, or else that of engines which time whole requests, and not only one leg."""
    if shape.is_disaggregated and not figures.decode_times_prefill:
        return figures.ttft_s
    return figures.best_known_ttft_s


def judged_latency_s(latency: Latency | None, slo: Slo) -> float | None:
    """Return the statistic of the latency that the SLO limits."""
    if latency is None:
        return None
    return latency.p99 if slo.statistic == "p99" else latency.mean


def _latency_tile(
    name: str, meaning: str, latency: Latency | None, limit_s: float | None, slo: Slo
) -> html.Div:
    """Return a latency's tile. `limit_s` is None if each class has a limit of its own."""
    latency_s = judged_latency_s(latency, slo)
    label = f"{name} {slo.statistic} ({meaning})"
    if latency_s is None:
        return _tile(label, UNKNOWN, "not reported")
    if limit_s is None:
        return _tile(label, seconds(latency_s), "of all classes together")
    if latency_s > limit_s:
        return _tile(label, seconds(latency_s), f"over the SLO of {seconds(limit_s)}", alarming=True)
    return _tile(label, seconds(latency_s), f"within the SLO of {seconds(limit_s)}")


def _throughput_tile(figures: Figures) -> html.Div:
    notes = []
    if figures.output_tokens_per_s is not None:
        notes.append(f"{number(figures.output_tokens_per_s)} output tokens/s")
    if figures.queued is not None and figures.queued >= 1:
        notes.append(f"{number(figures.queued)} queued at the {figures.queue_holder}")
    return _tile("Requests a second", per_second(figures.requests_per_s), "; ".join(notes))


def _kv_usage_tile(figures: DiagnosedFigures) -> html.Div:
    """Show the pool that decodes or, of two, the fuller."""
    usage = {role: value for role, value in figures.kv_usage.known().items() if role != "prefill"}
    if not usage:
        return _tile("KV cache in use", UNKNOWN, "not reported")
    role = max(usage, key=lambda role: usage[role])
    return _tile("KV cache in use", share(usage[role]), f"of the {role} pool")


def _preemptions_tile(figures: Figures) -> html.Div:
    rate = figures.preemptions_per_s
    note = "not reported" if rate is None else "for lack of KV space"
    return _tile("Preemptions a second", number(rate, 2), note)


def _kv_loaded_tile(figures: DiagnosedFigures) -> html.Div:
    total = total_of_known(bytes_per_s_by_path(figures, figures.shape.roles))
    read_by_decode = figures.read_bytes_per_s.decode
    note = f"{share(read_by_decode, total)} through decode" if total and read_by_decode is not None else ""
    return _tile("KV loaded", size(total, "/s"), note)


def _tile(label: str, value: str, note: str, *, alarming: bool = False) -> html.Div:
    classes = "tile bad" if alarming else "tile"
    return html.Div([html.Span(label), html.Strong(value), html.Small(note)], className=classes)
