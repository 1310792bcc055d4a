"""Calibrate the storage links from a report of the path probe."""

from statistics import fmean

from twin.analysis.calibration.result import CalibrationResult, FittedParameter
from twin.analysis.calibration.verdict import with_verdict
from twin.errors import InputError
from twin.schema import brief
from twin.specs.calibration import Calibration
from twin.specs.probe import ProbeReport

MIN_READING_S = 2
"""A host that read for less than this gives no reliable rate."""
MAX_PLAUSIBLE_EFFICIENCY = 1.05
"""A host can seem this much faster than its NICs through the error of its timing alone."""
PATH_FAILED = (
    "A path failed during the probe's run, so a host may have read at an unusual rate, or not at all. "
    "The report's notes say why. Mend that, and run the probe again."
)


def from_probe(report: ProbeReport, start: Calibration) -> CalibrationResult:
    """Fit `storage_efficiency`. The probe stops at host memory, so it cannot fit `transfer_efficiency`."""
    measured = _host_efficiencies(report)
    before = start.storage_efficiency
    after = min(1, fmean(measured))
    unchanged = start.transfer_efficiency
    result = CalibrationResult(
        calibration=brief(start.model_copy(update={"storage_efficiency": after})),
        parameters={
            "storage_efficiency": FittedParameter(before=before, after=after, determined=True),
            "transfer_efficiency": FittedParameter(before=unchanged, after=unchanged, determined=False),
        },
        measurements=len(measured),
        error_before=_mean_error(before, measured),
        error_after=_mean_error(after, measured),
    )
    result = with_verdict(result)
    if report.has_failures:
        return result.model_copy(update={"warnings": [*result.warnings, PATH_FAILED]})
    return result


def _host_efficiencies(report: ProbeReport) -> list[float]:
    """Return the share of its storage NICs' line rate that each host reached while it was reading."""
    efficiencies = []
    for name, host in report.hosts.items():
        if host.busy_s < MIN_READING_S or not host.read_bytes or not host.line_bytes_per_s:
            continue
        efficiency = host.read_bytes / host.busy_s / host.line_bytes_per_s
        if efficiency > MAX_PLAUSIBLE_EFFICIENCY:
            raise InputError(
                f"{name} read {efficiency:.1f} times its storage NICs' declared rate: "
                "either that rate is wrong, or the reads came from a cache on the host"
            )
        efficiencies.append(efficiency)
    if not efficiencies:
        raise InputError(
            f"no host in the report read for {MIN_READING_S} s; run the probe longer, or with more agents"
        )
    return efficiencies


def _mean_error(predicted: float, measured: list[float]) -> float:
    return fmean(abs(predicted / efficiency - 1) for efficiency in measured)
