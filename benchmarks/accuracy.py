"""Rewrite docs/accuracy.md from accuracy.template.md. This takes about half an hour on two cores."""

from math import expm1
from statistics import median

from benchmarks.checks import offline, online, serving
from benchmarks.common import ROOT, TargetResult, finish, markdown_table, targets_table
from benchmarks.fits import collectives
from twin import catalog
from twin.specs.calibration import Calibration

TEMPLATE = ROOT / "benchmarks/accuracy.template.md"
PAGE = ROOT / "docs/accuracy.md"


def main() -> None:
    # Each check returns its part of the page, and adds the targets that it judges to this list.
    targets: list[TargetResult] = []
    parts = {
        "jcts": offline.completion_times(targets),
        "ablation": offline.ablation(targets),
        "equivalences": offline.equivalences(targets),
        "kv_per_compute": offline.kv_per_compute(targets),
        "capacities": online.capacities(targets),
        "scale": online.at_scale(targets),
        **serving.closed_form(targets),
        "collectives": collectives_error(),
        "parameters": parameters_table(),
    }
    PAGE.write_text(TEMPLATE.read_text().format(targets=targets_table(targets), **parts))
    finish(targets)


def collectives_error() -> str:
    log_errors = collectives.log_errors(Calibration(preset="generic"), collectives.timings())
    error = median(abs(expm1(log_error)) for log_error in log_errors)
    return f"{error:.0%} over {len(log_errors)} timings"


def parameters_table() -> str:
    names = list(catalog.entries("calibrations"))
    calibrations = [Calibration(preset=name) for name in names]
    rows = []
    for parameter, field in Calibration.model_fields.items():
        if field.annotation is float:
            values = [f"{getattr(calibration, parameter):.3g}" for calibration in calibrations]
            rows.append([f"`{parameter}`", field.description or "", *values])
    return markdown_table(["parameter", "meaning", *names], rows)


if __name__ == "__main__":
    main()
