"""Drift is the distance between the twin's prediction and what the cluster measured."""

from typing import NamedTuple

from twin.analysis.serving_metrics import ServingMetrics
from twin.schema import Spec
from twin.specs.workload import Slo

MAX_TTFT_RATIO = 1.5
MAX_TPOT_RATIO = 1.25
MAX_REQUEST_RATE_RATIO = 1.2
NEGLIGIBLE_SLO_SHARE = 0.1
"""Two latencies that differ by less than this share of the SLO have not drifted, whatever their ratio."""


class Drift(Spec):
    """Each field is the predicted metric over the measured one, minus 1. It is None if either is unknown."""

    requests_per_s: float | None
    ttft_s: float | None
    tpot_s: float | None
    storage_read_s: float | None


class DriftCheck(NamedTuple):
    label: str
    predicted: float | None
    measured: float | None
    max_ratio: float
    negligible_difference: float


def drift_of(predicted: ServingMetrics, measured: ServingMetrics) -> Drift:
    return Drift(
        requests_per_s=_relative_error(predicted.requests_per_s, measured.requests_per_s),
        ttft_s=_relative_error(predicted.ttft_s, measured.ttft_s),
        tpot_s=_relative_error(predicted.tpot_s, measured.tpot_s),
        storage_read_s=_relative_error(predicted.storage_read_s, measured.storage_read_s),
    )


def drift_warning(predicted: ServingMetrics, measured: ServingMetrics, slo: Slo) -> str | None:
    """Return a warning about the first metric that has drifted too far, or None if none has."""
    checks = [
        DriftCheck(
            "TTFT", predicted.ttft_s, measured.ttft_s, MAX_TTFT_RATIO, NEGLIGIBLE_SLO_SHARE * slo.ttft_s
        ),
        DriftCheck(
            "TPOT", predicted.tpot_s, measured.tpot_s, MAX_TPOT_RATIO, NEGLIGIBLE_SLO_SHARE * slo.tpot_s
        ),
        DriftCheck(
            "request rate", predicted.requests_per_s, measured.requests_per_s, MAX_REQUEST_RATE_RATIO, 0
        ),
    ]
    for check in checks:
        if not check.predicted or not check.measured:
            continue
        if abs(check.predicted - check.measured) < check.negligible_difference:
            continue
        ratio = check.predicted / check.measured
        if not 1 / check.max_ratio <= ratio <= check.max_ratio:
            return (
                f"The twin predicts {ratio:.2f} times the measured {check.label}. Either the cluster has "
                "changed in a way that is not declared, or the twin needs `twinpath calibrate`."
            )
    return None


def _relative_error(predicted: float | None, measured: float | None) -> float | None:
    if predicted is None or not measured:
        return None
    return predicted / measured - 1
