"""The compiled wheel, built from this tree and installed beside today's Python environment."""

import os
import subprocess
import sys
from pathlib import Path

from benchmarks.common import ROOT

UV = ROOT / ".tools" / "uv" / "bin" / "uv"


def make_wheel(folder: Path, **environment: str) -> "subprocess.CompletedProcess[str]":
    command = ["make", "-C", str(ROOT), "wheel", f"DIST={folder}", f"PYTHON={sys.executable}"]
    return subprocess.run(command, env=os.environ | environment, capture_output=True, text=True)


def install(folder: Path, **environment: str) -> list[str]:
    """Build and install the wheel in an empty folder, and return the command of a Python that imports it."""
    build = make_wheel(folder, **environment)
    if build.returncode:
        raise RuntimeError(f"`make wheel` failed:\n{build.stdout}{build.stderr}")
    [wheel] = folder.glob("twinpath-*.whl")
    packages = folder / "packages"
    options = ["--quiet", "--no-deps", "--compile-bytecode", "--python", sys.executable]
    subprocess.run([UV, "pip", "install", *options, "--target", packages, wheel], check=True)
    # Without PYTHONSAFEPATH, the plain packages in the working folder would be found first.
    return ["env", f"PYTHONPATH={packages}", "PYTHONSAFEPATH=1", sys.executable]
