"""The first release, which benchmarks measure against and the upgrade tests start from."""

import shlex
import subprocess
import sys
from pathlib import Path
from typing import Literal

from filelock import FileLock

from benchmarks.common import ROOT

COMMIT = "0f89276"
TREE = ROOT / ".tools" / f"release-{COMMIT}"

Program = Literal["twinpath", "twinpath-agent"]
_MODULES: dict[Program, str] = {"twinpath": "controlplane.cli.main", "twinpath-agent": "agents.cli"}


class ReleaseMissingError(RuntimeError):
    """This copy of the repository lacks the release's commit."""


def tree() -> Path:
    """Return the folder of the release's files, unpacking them from git the first time."""
    TREE.parent.mkdir(exist_ok=True)
    with FileLock(TREE.with_suffix(".lock")):
        if not TREE.exists():
            _unpack()
    return TREE


def python() -> list[str]:
    """Return the command of today's Python, in which it and its children import the release's packages."""
    # Without PYTHONSAFEPATH, today's packages in the working folder would be found first.
    return ["env", f"PYTHONPATH={tree()}", "PYTHONSAFEPATH=1", sys.executable]


def command(program: Program = "twinpath") -> list[str]:
    """Return the command that runs one of the release's programs. Add the arguments to its end."""
    return [*python(), "-c", f"from {_MODULES[program]} import app; app(prog_name={program!r})"]


def write_command(folder: Path) -> None:
    """Write a `twinpath` that runs the release. Today's own starts from a module that the release lacks."""
    script = folder / "twinpath"
    script.write_text(f'#!/bin/sh\nexec {shlex.join(command())} "$@"\n')
    script.chmod(0o755)


def _unpack() -> None:
    archive = subprocess.run(["git", "-C", ROOT, "archive", COMMIT], capture_output=True)
    if archive.returncode:
        raise ReleaseMissingError(
            f"git cannot give the release, {COMMIT}: {archive.stderr.decode().strip()}. "
            "Use a clone with the whole history; `git fetch --unshallow` completes a shallow one."
        )
    unfinished = TREE.with_suffix(".part")
    unfinished.mkdir(exist_ok=True)
    subprocess.run(["tar", "-x", "-C", unfinished], input=archive.stdout, check=True)
    unfinished.rename(TREE)
