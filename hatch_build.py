"""Hatch's hook for `make wheel`, which compiles the simulator's hot modules with mypyc.

Any other build leaves the hook out, and needs no compiler. The work is done on a copy of the source, since
an extension module in this tree would be imported in place of the Python file beside it.
"""

import os
import shlex
import shutil
import sys
import sysconfig
from contextlib import chdir
from pathlib import Path
from tempfile import mkdtemp
from typing import Any

from hatchling.builders.hooks.plugin.interface import BuildHookInterface
from mypyc.build import mypycify
from setuptools import setup

MYPY_OPTIONS = ["--ignore-missing-imports", "--follow-imports=silent"]
"""The build has no library but NumPy, since only our own types shape the C code."""

C_OPTIONS = [
    # Each of these would round differently from Python: a fused multiply-add, and x * x for pow(x, 2).
    "-ffp-contract=off",
    "-fno-builtin-pow",
    # These let GCC inline within a shared library, and call Python's own functions directly.
    "-fno-semantic-interposition",
    "-fno-plt",
]


class CompileHook(BuildHookInterface):
    def initialize(self, version: str, build_data: dict[str, Any]) -> None:
        require_compiler()
        self._folder = Path(mkdtemp(prefix="twinpath-build-"))
        try:
            libraries = self._compile()
        except BaseException:
            shutil.rmtree(self._folder)
            raise
        for library in libraries.rglob("*.so"):
            build_data["force_include"][str(library)] = str(library.relative_to(libraries))
        build_data["pure_python"] = False
        build_data["infer_tag"] = True

    def finalize(self, version: str, build_data: dict[str, Any], artifact_path: str) -> None:
        shutil.rmtree(self._folder)

    def _compile(self) -> Path:
        """Return a folder that holds the extension modules, each at its place in the package."""
        shutil.copytree(Path(self.root, "twin"), self._folder / "twin")
        with chdir(self._folder):
            extensions = mypycify(
                [*MYPY_OPTIONS, *self._modules()],
                group_name="twin.compiled",
                opt_level=os.environ.get("MYPYC_OPT_LEVEL", "3"),
                debug_level="0",
            )
            for extension in extensions:
                extension.extra_compile_args = [*extension.extra_compile_args, *C_OPTIONS]
            setup(packages=[], ext_modules=extensions, script_args=["-q", "build_ext", "--build-lib=lib"])
        return self._folder / "lib"

    def _modules(self) -> list[str]:
        chosen = {path for pattern in self.config["modules"] for path in Path().glob(pattern)}
        left_out = {path for pattern in self.config["except"] for path in Path().glob(pattern)}
        return sorted(map(str, chosen - left_out))


def require_compiler() -> None:
    compiler = shlex.split(os.environ.get("CC") or sysconfig.get_config_var("CC"))[0]
    if not shutil.which(compiler):
        missing = f"the C compiler {compiler}"
    elif not Path(sysconfig.get_path("include"), "Python.h").exists():
        missing = "Python's header files"
    else:
        return
    sys.exit(
        f"The compiled wheel needs {missing}; on Debian, run `apt-get install gcc libc6-dev python3-dev`. "
        "`make run` and `uv tool install .` need no compiler."
    )
