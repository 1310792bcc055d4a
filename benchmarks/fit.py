"""Fits the calibrations and rewrites twin/catalog/calibrations.yaml. It takes about 20 minutes."""

from typing import Any

import yaml

from benchmarks.common import ROOT
from benchmarks.fits import collectives, paper, serving
from twin.analysis.calibration.solve import Values

_HEADER = "# Written by `make bench NAME=fit`. twin.specs.calibration explains each parameter.\n"


def main() -> None:
    network, measured = collectives.fit(), serving.rows()
    by_engine = serving.calibrations(network, serving.fit(network, measured))
    entries: dict[str, Any] = {"spec-sheet": {}}
    for name, values in by_engine.items():
        rows = [
            row
            for row in measured
            if row.source in serving.WEIGHTS and name in ("generic", row.point.calibration)
        ]
        closed_loop = [row.point for row in rows if row.point.kind == "agg_closed_loop"]
        entries[name] = _entry(
            values,
            gpus=sorted({str(row.point.hardware.gpu.preset) for row in rows}),
            max_context_tokens=round(max(point.input_tokens + point.output_tokens for point in closed_loop)),
            source="public benchmarks of vLLM, SGLang and TensorRT-LLM, none with a long cached prefix",
        )
    entries["dualpath-paper"] = _entry(
        paper.fit(by_engine["generic"]),
        gpus=["h200", "h800"],
        max_context_tokens=65536,
        source="the DualPath paper's JCTs, measured on its authors' own engine",
    )
    text = _HEADER + yaml.safe_dump(entries, sort_keys=False, width=120)
    (ROOT / "twin/catalog/calibrations.yaml").write_text(text)
    print(text)


def _entry(values: Values, **fit: Any) -> dict[str, Any]:
    return {"fit": fit} | {name: float(f"{value:.3g}") for name, value in values.items()}


if __name__ == "__main__":
    main()
