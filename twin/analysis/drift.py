"""How far the twin's prediction is from what was measured."""

from twin.analysis.observation import ServingMetrics
from twin.specs.workload import Slo

_LIMITS = {"ttft_s": ("TTFT", 1.5), "tpot_s": ("TPOT", 1.25), "requests_per_s": ("request rate", 1.2)}
NEGLIGIBLE = 0.1
"""Of the SLO."""


def drift_of(predicted: ServingMetrics, measured: ServingMetrics) -> dict[str, float | None]:
    """Predicted over measured, less 1."""
    return {
        key: ours / value - 1 if value and (ours := getattr(predicted, key)) is not None else None
        for key, value in measured
    }


def drift_trouble(predicted: ServingMetrics, measured: ServingMetrics, slo: Slo) -> str | None:
    for key, (name, factor) in _LIMITS.items():
        ours, theirs = getattr(predicted, key), getattr(measured, key)
        if not (ours and theirs) or abs(ours - theirs) < NEGLIGIBLE * getattr(slo, key, 0):
            continue
        if not 1 / factor <= ours / theirs <= factor:
            return (
                f"The twin predicts {ours / theirs:.2f} times the measured {name}. "
                "Either something has changed that it does not know of, or it needs `twinpath calibrate`."
            )
    return None
