"""The label and the format of each metric of a what-if."""

from collections.abc import Callable
from typing import NamedTuple

from twin.analysis.load_scale import LoadKey
from twin.analysis.metrics import Metric
from twin.units import number, per_second, seconds, share

THREE_DIGITS = 100


class MetricFormat(NamedTuple):
    label: str
    format: Callable[[float], str]
    axis_unit: str | None = None
    """A chart's axis needs this unit, which a table's cells carry themselves."""
    zero_is_news: bool = False
    """A table shows the metric even if it is zero at every point."""

    @property
    def axis_title(self) -> str:
        return f"{self.label} ({self.axis_unit})" if self.axis_unit else self.label


def _load(value: float) -> str:
    """A search's load has three digits, or is a whole number. A mean over seeds is no more exact."""
    return number(value) if value >= THREE_DIGITS else f"{value:.3g}"


def _count(value: float) -> str:
    """A count is whole, unless that would show a small rate, or a mean over seeds, as 0."""
    return per_second(value, digits=0)


def _met(share_of_seeds: float) -> str:
    if 0 < share_of_seeds < 1:
        return f"met in {share_of_seeds:.0%} of seeds"
    return "met" if share_of_seeds else "missed"


def _multiple(value: float) -> str:
    return f"{per_second(value)}x" if value else "none"


METRIC_FORMATS = {
    Metric.CAPACITY_LOAD: MetricFormat("highest load that meets the SLO", _load),
    Metric.CAPACITY_REQUESTS_PER_S: MetricFormat("capacity in requests a second", per_second),
    Metric.JCT: MetricFormat("job completion time", seconds, "s"),
    Metric.REQUESTS_PER_S: MetricFormat("requests a second", per_second),
    Metric.OUTPUT_TOKENS_PER_S: MetricFormat("output tokens a second", _count),
    Metric.TTFT_MEAN: MetricFormat("TTFT mean", seconds, "s"),
    Metric.TTFT_P99: MetricFormat("TTFT p99", seconds, "s"),
    Metric.WHOLE_RUN_TTFT_P99: MetricFormat("TTFT p99, whole run", seconds, "s"),
    Metric.TPOT_MEAN: MetricFormat("TPOT mean", seconds, "s"),
    Metric.TPOT_P99: MetricFormat("TPOT p99", seconds, "s"),
    Metric.SLO_MET: MetricFormat("SLO", _met, zero_is_news=True),
    Metric.SLO_ATTAINMENT: MetricFormat("requests within the SLO", share, zero_is_news=True),
    Metric.LOAD_RATIO: MetricFormat("rough ceiling on the rate, ignoring TTFT", _multiple),
    Metric.HIT_RATE: MetricFormat("prefix cache hit rate", share),
    Metric.POSSIBLE_HIT_RATE: MetricFormat("highest possible hit rate", share),
    Metric.PREFILL_READ_SHARE: MetricFormat("KV read by prefill", share),
    Metric.DECODE_READ_SHARE: MetricFormat("KV read by decode", share),
    Metric.COLOCATED_READ_SHARE: MetricFormat("KV read by colocated nodes", share),
    Metric.RETAINED_SHARE: MetricFormat("KV reused from retention", share),
    Metric.COLOCATED_REQUEST_SHARE: MetricFormat("requests served colocated", share, zero_is_news=True),
    Metric.PREEMPTED: MetricFormat("requests preempted", _count),
    Metric.REJECTED: MetricFormat("requests rejected", _count),
    Metric.RETRIES: MetricFormat("retries after a fault", _count),
    Metric.FAILED: MetricFormat("requests failed", _count),
}
"""A table shows the metrics in this order."""

LOAD_UNITS = {
    LoadKey.AGENTS: "agents",
    LoadKey.ARRIVAL_RATE: "new agents a second",
    LoadKey.REQUEST_RATE: "requests a second",
    LoadKey.TRACE_SPEED: "times the trace's speed",
    LoadKey.CLASSES: "times each class's load",
}
SINGULAR_LOAD_UNITS = LOAD_UNITS | {
    LoadKey.REQUEST_RATE: "request a second",
    LoadKey.AGENTS: "agent",
    LoadKey.ARRIVAL_RATE: "new agent a second",
}


def load_with_unit(load: float, key: LoadKey) -> str:
    """Format a load that a search found. Its unit depends on the kind of workload."""
    text = _load(load)
    units = SINGULAR_LOAD_UNITS if text == "1" else LOAD_UNITS
    return f"{text} {units[key]}"
