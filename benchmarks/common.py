"""Finds the public data for a benchmark, and prints its results."""

import os
import sys
from dataclasses import dataclass
from pathlib import Path
from typing import NoReturn

ROOT = Path(__file__).parent.parent


def data(name: str) -> Path:
    """Return the path of a file of the public data, or exit if it is missing."""
    folder = Path(os.environ.get("TWINPATH_DATA", ROOT.parent / "shared" / "data"))
    path = folder / name
    if not path.exists():
        sys.exit(f"{path} is missing; point TWINPATH_DATA at the public data (see docs/contributing.md)")
    return path


@dataclass
class TargetResult:
    """One measured figure beside its goal, both as they are printed."""

    name: str
    figure: str
    goal: str
    met: bool

    def row(self) -> list[str]:
        return [self.name, self.figure, self.goal, "met" if self.met else "**missed**"]


def error_target(name: str, error: float, max_error: float) -> TargetResult:
    """Judge a relative error of either sign."""
    return TargetResult(name, f"{error:+.1%}", f"{max_error:.0%}", met=abs(error) <= max_error)


def markdown_table(headings: list[str], rows: list[list[str]]) -> str:
    rule = ["---"] * len(headings)
    return "\n".join(f"| {' | '.join(cells)} |" for cells in [headings, rule, *rows])


def targets_table(targets: list[TargetResult]) -> str:
    return markdown_table(["figure", "result", "target", ""], [target.row() for target in targets])


def finish(targets: list[TargetResult]) -> NoReturn:
    """Print the results, and exit 1 if any has missed its target."""
    print(targets_table(targets))
    all_met = all(target.met for target in targets)
    sys.exit(0 if all_met else 1)
