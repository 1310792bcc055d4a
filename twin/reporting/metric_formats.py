"""The label and the format of each metric of a what-if."""

from collections.abc import Callable
from typing import NamedTuple

from twin.analysis.load_scale import LoadKey
from twin.analysis.metrics import Metric
from twin.units import number, per_second, seconds, share


class MetricFormat(NamedTuple):
    label: str
    format: Callable[[float], str]
    axis_unit: str | None = None
    """A chart's axis needs this unit, which a table's cells carry themselves."""
    zero_is_news: bool = False
    """A table shows the metric even if it is zero at every point."""
    needs_part: bool = False
    """Only a cluster with a store, or with certain pools, has the metric."""

    @property
    def axis_title(self) -> str:
        return f"{self.label} ({self.axis_unit})" if self.axis_unit else self.label


def _load(value: float) -> str:
    return f"{value:,.7g}"


def _met(share_of_seeds: float) -> str:
    if 0 < share_of_seeds < 1:
        return f"met in {share_of_seeds:.0%} of seeds"
    return "met" if share_of_seeds else "missed"


def _multiple(value: float) -> str:
    return f"{value:,.1f}x" if value else "none"


METRIC_FORMATS = {
    Metric.CAPACITY_LOAD: MetricFormat("highest load that meets the SLO", _load),
    Metric.CAPACITY_REQUESTS_PER_S: MetricFormat("capacity in requests a second", per_second),
    Metric.JCT: MetricFormat("job completion time", seconds, "s"),
    Metric.REQUESTS_PER_S: MetricFormat("requests a second", per_second),
    Metric.OUTPUT_TOKENS_PER_S: MetricFormat("output tokens a second", number),
    Metric.TTFT_MEAN: MetricFormat("TTFT mean", seconds, "s"),
    Metric.TTFT_P99: MetricFormat("TTFT p99", seconds, "s"),
    Metric.TPOT_MEAN: MetricFormat("TPOT mean", seconds, "s"),
    Metric.TPOT_P99: MetricFormat("TPOT p99", seconds, "s"),
    Metric.SLO_MET: MetricFormat("SLO", _met, zero_is_news=True),
    Metric.SLO_ATTAINMENT: MetricFormat("requests within the SLO", share, zero_is_news=True),
    Metric.LOAD_RATIO: MetricFormat("estimated load that fits", _multiple),
    Metric.HIT_RATE: MetricFormat("prefix cache hit rate", share),
    Metric.POSSIBLE_HIT_RATE: MetricFormat("highest possible hit rate", share),
    Metric.PREFILL_READ_SHARE: MetricFormat("KV read by prefill", share, needs_part=True),
    Metric.DECODE_READ_SHARE: MetricFormat("KV read by decode", share, needs_part=True),
    Metric.COLOCATED_READ_SHARE: MetricFormat("KV read by colocated nodes", share, needs_part=True),
    Metric.RETAINED_SHARE: MetricFormat("KV reused from retention", share, needs_part=True),
    Metric.COLOCATED_REQUEST_SHARE: MetricFormat(
        "requests served colocated", share, zero_is_news=True, needs_part=True
    ),
    Metric.PREEMPTED: MetricFormat("requests preempted", number),
    Metric.REJECTED: MetricFormat("requests rejected", number),
    Metric.RETRIES: MetricFormat("retries after a fault", number),
    Metric.FAILED: MetricFormat("requests failed", number),
}
"""A table shows the metrics in this order."""

LOAD_UNITS = {
    LoadKey.AGENTS: "agents",
    LoadKey.ARRIVAL_RATE: "new agents a second",
    LoadKey.TRACE_SPEED: "times the trace's speed",
    LoadKey.CLASSES: "times each class's load",
}
SINGULAR_LOAD_UNITS = LOAD_UNITS | {LoadKey.AGENTS: "agent", LoadKey.ARRIVAL_RATE: "new agent a second"}
