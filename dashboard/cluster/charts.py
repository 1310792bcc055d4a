"""The time charts of a cluster's overview. To add one, define it here and list it in `charts_of`."""

from collections.abc import Callable, Sequence
from dataclasses import replace
from functools import lru_cache, partial
from typing import Literal, NamedTuple

from controlplane.predictions.schemas import DriftPoint
from dashboard.cluster.class_panels import class_charts
from dashboard.cluster.panel_set import EVERY_PANEL, PanelSet
from dashboard.cluster.path_split import RETAINED
from dashboard.cluster.tiles import whole_ttft_s
from dashboard.cluster.time_chart import ChartLine, TimeChart, Unit
from dashboard.plots import PATH_COLOURS
from twin.analysis.serving_metrics import ServingMetrics
from twin.reporting.charts import GREY, OLIVE, PINK, PURPLE, SKY_BLUE
from twin.specs.roles import Role
from twin.specs.sample import Phase, Tier
from twin.telemetry.figures import ByPool, Figures
from twin.telemetry.histograms import Latency
from twin.telemetry.shape import ClusterShape

STATISTIC_COLOURS = {"mean": GREY, "p50": SKY_BLUE, "p99": PINK}

Chart = TimeChart[Figures]


class OverviewCharts(NamedTuple):
    large: list[Chart]
    """These stand at the top, two to a row. The flow diagram takes one place, if the cluster has one."""
    of_classes: list[Chart]
    small: list[Chart]

    @property
    def every(self) -> list[Chart]:
        return [*self.large, *self.of_classes, *self.small]


@lru_cache(maxsize=64)
def charts_of(panels: PanelSet) -> OverviewCharts:
    """Return the charts that mean something for a cluster, with lines for only the pools that it has."""
    shape = panels.shape
    roles = shape.roles
    latencies = [_ttft(shape), TPOT]
    if panels.classes:  # No one SLO holds for all requests together.
        latencies = [replace(chart, slo_limit=None) for chart in latencies]
    small = [*latencies, _ttft_phases(shape), _hit_rate(shape)]
    if shape.has_store:
        small += [_read_backlog(roles), _storage_nics(roles)]
    small.append(_queue_depth(roles))
    if shape.is_disaggregated:
        small.append(_first_token_by_pool(roles))
    if shape.has_read_paths:
        large = [_path_split(roles)]
        if "colocated" in roles:
            small.append(_kv_usage(roles))
    else:
        large = [TOKENS, _kv_usage(roles)]
    small.append(_preemptions(roles))
    if "colocated" in roles:
        small += [_running(roles), _request_rate(roles)]
    return OverviewCharts(large, class_charts(panels.classes), small)


def _role_lines(
    roles: Sequence[Role],
    read: Callable[[Role, Figures], float | None],
    name: str = "{role}",
    dash: Literal["solid", "dot"] = "solid",
) -> list[ChartLine[Figures]]:
    return [
        ChartLine(name.format(role=role), partial(read, role), PATH_COLOURS[role], dash) for role in roles
    ]


def _pool_lines(
    roles: Sequence[Role],
    read: Callable[[Figures], ByPool[float]],
    name: str = "{role}",
    dash: Literal["solid", "dot"] = "solid",
) -> list[ChartLine[Figures]]:
    """Return a line for each pool."""
    return _role_lines(roles, lambda role, figures: read(figures).of(role), name, dash)


def _latency_lines(read: Callable[[Figures], Latency | None]) -> list[ChartLine[Figures]]:
    """Return a line for each statistic of a latency."""

    def value(statistic: str, figures: Figures) -> float | None:
        latency = read(figures)
        return getattr(latency, statistic) if latency else None

    return [ChartLine(name, partial(value, name), colour) for name, colour in STATISTIC_COLOURS.items()]


def _phase_line(name: str, phase: Phase, colour: str) -> ChartLine[Figures]:
    return ChartLine(name, lambda figures: figures.ttft_phases_s.get(phase), colour)


def _tier_line(name: str, tier: Tier, colour: str) -> ChartLine[Figures]:
    return ChartLine(name, lambda figures: figures.hit_rate_by_tier.get(tier), colour)


def _path_split(roles: Sequence[Role]) -> Chart:
    return Chart(
        id="split",
        title="Path split",
        note="Solid lines are reported. Dotted lines estimate what a gateway asked for.",
        unit="GB/s",
        lines=[
            *_pool_lines(roles, lambda figures: figures.read_bytes_per_s, "read by {role}"),
            ChartLine("retained by decode", lambda figures: figures.kept_bytes_per_s, PATH_COLOURS[RETAINED]),
            *_pool_lines(roles, lambda figures: figures.asked_bytes_per_s, "asked of {role}", "dot"),
        ],
        labels_events=True,
    )


def _uncached_tokens_per_s(figures: Figures) -> float | None:
    if figures.prompt_tokens_per_s is None or figures.hit_rate is None:
        return None
    return figures.prompt_tokens_per_s * (1 - figures.hit_rate)


TOKENS = Chart(
    id="tokens",
    title="Tokens computed",
    note="Prompt tokens that hit the prefix cache are left out.",
    unit="tokens/s",
    lines=[
        ChartLine("uncached prompt tokens", _uncached_tokens_per_s, PURPLE),
        ChartLine("output tokens", lambda figures: figures.output_tokens_per_s, SKY_BLUE),
    ],
    labels_events=True,
)


def _ttft(shape: ClusterShape) -> Chart:
    return Chart(
        id="ttft",
        title="TTFT",
        note="time to first token",
        unit="s",
        lines=_latency_lines(lambda figures: whole_ttft_s(figures, shape)),
        slo_limit=lambda slo: slo.ttft_s,
        if_unreported=(
            "No router reports TTFT.<br>Give the agent --router-ttft,<br>or only --router for Dynamo."
            if shape.is_disaggregated
            else "No agent has reported this."
        ),
    )


TPOT = Chart(
    id="tpot",
    title="TPOT",
    note="time per output token",
    unit="ms",
    lines=_latency_lines(lambda figures: figures.tpot_s),
    slo_limit=lambda slo: slo.tpot_s,
)


def _ttft_phases(shape: ClusterShape) -> Chart:
    if shape.has_store:
        reads = [_phase_line("read queue", "read_wait", PINK), _phase_line("storage read", "read", SKY_BLUE)]
    else:
        reads = []
    return Chart(
        id="phases",
        title="TTFT by phase",
        note="mean of each",
        unit="s",
        lines=[
            _phase_line("scheduling", "schedule", GREY),
            *reads,
            _phase_line("prefill queue", "prefill_wait", PURPLE),
            _phase_line("prefill", "prefill", OLIVE),
        ],
        if_unreported="Only the gateway and the twin<br>report phases.",
    )


def _hit_rate(shape: ClusterShape) -> Chart:
    lines = [_tier_line("storage", "storage", GREY)] if shape.has_store else []
    lines += [_tier_line("HBM", "hbm", PINK), _tier_line("DRAM", "dram", SKY_BLUE)]
    if shape.is_disaggregated:
        lines.append(_tier_line("retained", "decode", PATH_COLOURS[RETAINED]))
    lines.append(_tier_line("peer", "p2p", OLIVE))
    lines.append(_tier_line("other", "unknown", PURPLE))
    return Chart(id="hits", title="Cache hits by tier", note="% of prompt tokens", unit="%", lines=lines)


def _read_backlog(roles: Sequence[Role]) -> Chart:
    return Chart(
        id="backlog",
        title="Read backlog",
        note="time to clear the read queues",
        unit="s",
        lines=_pool_lines(roles, lambda figures: figures.read_backlog_s),
        if_unreported="Only engines with the DualPath<br>connector report this.",
    )


def _storage_nics(roles: Sequence[Role]) -> Chart:
    lines = _pool_lines(roles, lambda figures: figures.storage_nic_use)
    return Chart(id="nics", title="Storage NIC utilisation", note="all bytes received", unit="%", lines=lines)


def _queue_depth(roles: Sequence[Role]) -> Chart:
    lines = _pool_lines(roles, lambda figures: figures.waiting)
    lines.append(ChartLine("gateway", lambda figures: figures.queued, GREY))
    return Chart(
        id="queues", title="Queue depth", note="at the engines and the gateway", unit="requests", lines=lines
    )


def _first_token_by_pool(roles: Sequence[Role]) -> Chart:
    def mean_s(role: Role, figures: Figures) -> float | None:
        latency = figures.first_token_s.of(role)
        return latency.mean if latency else None

    lines = _role_lines(roles, mean_s)
    return Chart(
        id="first-token",
        title="First token by pool",
        note="mean, as each pool times it",
        unit="s",
        lines=lines,
    )


def _kv_usage(roles: Sequence[Role]) -> Chart:
    lines = _pool_lines(roles, lambda figures: figures.kv_usage)
    return Chart(
        id="kv-usage", title="KV cache in use", note="held by requests, in HBM", unit="%", lines=lines
    )


def _preemptions(roles: Sequence[Role]) -> Chart:
    decoding = [role for role in roles if role != "prefill"]
    lines = _role_lines(decoding, lambda role, figures: figures.traffic_of(role).preemptions_per_s)
    return Chart(
        id="preemptions", title="Preemptions", note="for lack of KV space", unit="requests/s", lines=lines
    )


def _running(roles: Sequence[Role]) -> Chart:
    lines = _pool_lines(roles, lambda figures: figures.running)
    return Chart(id="running", title="Running requests", note="in all batches", unit="requests", lines=lines)


def _request_rate(roles: Sequence[Role]) -> Chart:
    prefilling = [role for role in roles if role != "decode"]
    lines = _role_lines(prefilling, lambda role, figures: figures.traffic_of(role).requests_per_s)
    return Chart(
        id="rate", title="Request rate", note="by who computes the prompt", unit="requests/s", lines=lines
    )


CHART_IDS = [TOKENS.id, *(chart.id for chart in charts_of(EVERY_PANEL).every)]
"""Any cluster's overview has some of the charts with these ids."""


def _prediction_chart(
    chart_id: str, title: str, unit: Unit, read: Callable[[ServingMetrics], float | None]
) -> TimeChart[DriftPoint]:
    lines: list[ChartLine[DriftPoint]] = [
        ChartLine("reported", lambda point: read(point.measured), GREY),
        ChartLine("predicted", lambda point: read(point.predicted), PINK),
    ]
    return TimeChart(chart_id, title, unit, lines, has_markers=True)


PREDICTION_CHARTS = (
    _prediction_chart("predicted-ttft", "Mean TTFT", "s", lambda metrics: metrics.ttft_s),
    _prediction_chart("predicted-tpot", "Mean TPOT", "ms", lambda metrics: metrics.tpot_s),
    _prediction_chart("predicted-rate", "Throughput", "requests/s", lambda metrics: metrics.requests_per_s),
)
