"""`--out DIR` writes the files that deploy a scenario."""

import os
from collections.abc import Iterable
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

from typer import Option

from twin.errors import InputError
from twin.io.terminal import warn

if TYPE_CHECKING:
    from twin.specs.scenario import Scenario

OutOption = Annotated[
    Path | None,
    Option(
        metavar="DIR",
        help="Also write the best choice's scenario, manifest and engine commands into this folder.",
    ),
]


class BundleOutput:
    """The folder for a deployment's files. Make this before the run, so that a bad one is refused at once."""

    def __init__(self, folder: Path, other_outputs: Iterable[Path | None] = ()) -> None:
        """`other_outputs` are the command's other files, such as that of `--csv`."""
        from twin.deploy.bundle import FILE_NAMES

        self._folder = folder
        self._paths = [folder / name for name in FILE_NAMES]
        self._require_free()
        taken = {os.path.realpath(path) for path in [folder, *self._paths]}
        for output in other_outputs:
            if output and os.path.realpath(output) in taken:
                raise InputError(f"--out {folder} writes {output} too; name another file")

    def write(self, scenario: "Scenario", name: str) -> None:
        """Write the files, and say so on standard error, with all that stands in the deployment's way."""
        from twin.deploy.bundle import deployment_files, obstacles

        trace_paths = {trace: str(Path(trace).absolute()) for trace in scenario.workload.traces}
        files = deployment_files(scenario, name, trace_paths)
        self._require_free()
        try:
            self._folder.mkdir(parents=True, exist_ok=True)
            for file_name, text in files.items():
                with (self._folder / file_name).open("x", encoding="utf-8", newline="") as file:
                    file.write(text)
        except OSError as error:
            raise InputError(f"--out {self._folder}: {error.strerror}") from None
        warn(f"Wrote {', '.join(files)} into {self._folder}.")
        for obstacle in obstacles(scenario):
            warn(f"Not as simulated: {obstacle}")

    def _require_free(self) -> None:
        """Refuse to replace any file, since it is an input, or one in which the user has filled in hosts."""
        folder = self._folder
        nearest = next(path for path in [folder, *folder.absolute().parents] if os.path.lexists(path))
        if not nearest.is_dir():
            raise InputError(f"--out {folder}: {nearest} is not a folder")
        if not os.access(nearest, os.W_OK | os.X_OK):
            raise InputError(f"--out {folder}: you may not write in {nearest}")
        if present := [path.name for path in self._paths if os.path.lexists(path)]:
            raise InputError(
                f"--out {folder} already holds {', '.join(present)}, and no file is ever replaced; "
                "name another folder, or remove what is there"
            )
