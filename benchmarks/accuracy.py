"""Rewrites docs/accuracy.md from accuracy.template.md. It takes about 15 minutes on two cores."""

from math import expm1
from statistics import median

from benchmarks.checks import offline, online, serving
from benchmarks.common import ROOT, Target, finish, markdown_table, targets_table
from benchmarks.fits import collectives
from twin import catalog
from twin.specs.calibration import Calibration


def parameters() -> str:
    calibrations = [Calibration(preset=name) for name in catalog.entries("calibrations")]
    rows = [
        [f"`{name}`", str(field.description), *(f"{getattr(each, name):.3g}" for each in calibrations)]
        for name, field in Calibration.model_fields.items()
        if field.description
    ]
    return markdown_table(["parameter", "meaning", *catalog.entries("calibrations")], rows)


def main() -> None:
    targets: list[Target] = []
    timed = collectives.log_errors(Calibration(preset="generic"), collectives.rows())
    parts = {
        "jcts": offline.completion_times(targets),
        "ablation": offline.ablation(targets),
        "equivalences": offline.equivalences(targets),
        "intensities": offline.intensities(targets),
        "capacities": online.capacities(targets),
        "scale": online.at_scale(targets),
        **serving.closed_form(targets),
        "collectives": f"{median(abs(expm1(error)) for error in timed):.0%} over {len(timed)} timings",
        "parameters": parameters(),
    }
    template = (ROOT / "benchmarks/accuracy.template.md").read_text()
    (ROOT / "docs/accuracy.md").write_text(template.format(targets=targets_table(targets), **parts))
    finish(targets)


if __name__ == "__main__":
    main()
