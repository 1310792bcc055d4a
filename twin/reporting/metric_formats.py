"""The label and the format of each metric of a what-if."""

from collections.abc import Callable
from typing import NamedTuple

from twin.analysis.capacity import LoadKey
from twin.analysis.whatif import Metric
from twin.units import number, seconds, share


class MetricFormat(NamedTuple):
    label: str
    format: Callable[[float], str]
    axis_unit: str | None = None
    """A chart's axis needs this unit, which a table's cells carry themselves."""

    @property
    def axis_title(self) -> str:
        return f"{self.label} ({self.axis_unit})" if self.axis_unit else self.label


def _load(value: float) -> str:
    return f"{value:,.7g}"


def _rate(value: float) -> str:
    return number(value, 1)


METRIC_FORMATS = {
    Metric.CAPACITY_LOAD: MetricFormat("highest load that meets the SLO", _load),
    Metric.CAPACITY_REQUESTS_PER_S: MetricFormat("capacity in requests a second", _rate),
    Metric.JCT: MetricFormat("job completion time", seconds, "s"),
    Metric.REQUESTS_PER_S: MetricFormat("requests a second", _rate),
    Metric.OUTPUT_TOKENS_PER_S: MetricFormat("output tokens a second", number),
    Metric.TTFT_MEAN: MetricFormat("TTFT mean", seconds, "s"),
    Metric.TTFT_P99: MetricFormat("TTFT p99", seconds, "s"),
    Metric.TPOT_MEAN: MetricFormat("TPOT mean", seconds, "s"),
    Metric.TPOT_P99: MetricFormat("TPOT p99", seconds, "s"),
    Metric.SLO_ATTAINMENT: MetricFormat("requests within the SLO", share),
    Metric.PREFILL_READ_SHARE: MetricFormat("KV read by prefill", share),
    Metric.DECODE_READ_SHARE: MetricFormat("KV read by decode", share),
    Metric.RETAINED_SHARE: MetricFormat("KV reused from retention", share),
    Metric.REJECTED: MetricFormat("requests rejected", number),
    Metric.RETRIES: MetricFormat("retries after a fault", number),
    Metric.FAILED: MetricFormat("requests failed", number),
}

LOAD_UNITS = {
    LoadKey.AGENTS: "agents",
    LoadKey.ARRIVAL_RATE: "new agents a second",
    LoadKey.TRACE_SPEED: "times the trace's speed",
}
SINGULAR_LOAD_UNITS = LOAD_UNITS | {LoadKey.AGENTS: "agent", LoadKey.ARRIVAL_RATE: "new agent a second"}
