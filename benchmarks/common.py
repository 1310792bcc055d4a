"""Where the public data is, and how a benchmark reports."""

import os
import sys
from dataclasses import dataclass
from pathlib import Path
from typing import NoReturn

ROOT = Path(__file__).parent.parent


def data(name: str) -> Path:
    path = Path(os.environ.get("TWINPATH_DATA", ROOT.parent / "shared" / "data")) / name
    if not path.exists():
        sys.exit(f"{path} is missing; point TWINPATH_DATA at the public data (see docs/contributing.md)")
    return path


@dataclass
class TargetResult:
    name: str
    figure: str
    goal: str
    met: bool

    def row(self) -> list[str]:
        return [self.name, self.figure, self.goal, "met" if self.met else "**missed**"]


def markdown_table(headings: list[str], rows: list[list[str]]) -> str:
    return "\n".join("| " + " | ".join(cells) + " |" for cells in [headings, ["---"] * len(headings), *rows])


def targets_table(targets: list[TargetResult]) -> str:
    return markdown_table(["figure", "result", "target", ""], [target.row() for target in targets])


def finish(targets: list[TargetResult]) -> NoReturn:
    print(targets_table(targets))
    sys.exit(not all(target.met for target in targets))


Target = TargetResult
