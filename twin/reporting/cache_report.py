"""The HTML report of a cache curve that `twinpath cache` has worked out by itself."""

from twin.analysis.cache_curve.result import CacheCurve
from twin.reporting.presentation import present_cache_curve
from twin.reporting.simulation_report import presentation_report


def cache_report(curve: CacheCurve, name: str) -> str:
    return presentation_report(name, present_cache_curve(curve, assumptions=[]))
