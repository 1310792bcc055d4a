"""The storage links' parameter, from a report of the path probe."""

from statistics import fmean

from twin.analysis.calibration.calibrate import Calibrated, Parameter
from twin.errors import InputError
from twin.schema import brief
from twin.specs.calibration import Calibration
from twin.specs.probe import ProbeReport

ENOUGH_S = 2
SLACK = 1.05


def from_probe(report: ProbeReport, start: Calibration) -> Calibrated:
    """The probe stops at host memory, so it says nothing of transfers between GPUs."""
    shares = {
        name: host.read_bytes / host.busy_s / host.line_bytes_per_s
        for name, host in report.hosts.items()
        if host.busy_s >= ENOUGH_S and host.read_bytes and host.line_bytes_per_s
    }
    if not shares:
        raise InputError(
            f"no host in the report read for {ENOUGH_S} s; run the probe longer, or with more agents"
        )
    for name, share in shares.items():
        if share > SLACK:
            raise InputError(
                f"{name} read {share:.1f} times its storage NICs' declared rate: "
                "either that rate is wrong, or the reads came from a cache on the host"
            )
    before, after = start.storage_efficiency, min(1, fmean(shares.values()))
    errors = [fmean(abs(each / share - 1) for share in shares.values()) for each in (before, after)]
    same = start.transfer_efficiency
    return Calibrated(
        calibration=brief(start.model_copy(update={"storage_efficiency": after})),
        parameters={
            "storage_efficiency": Parameter(before=before, after=after, determined=True),
            "transfer_efficiency": Parameter(before=same, after=same, determined=False),
        },
        measurements=len(shares),
        error_before=errors[0],
        error_after=errors[1],
    )
