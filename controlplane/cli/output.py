"""The commands print and write their output through this module."""

import sys
from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any

import orjson
from typer import Option

from twin.errors import InputError
from twin.io.console import require_writable

if TYPE_CHECKING:
    from twin.analysis.simulation_result import SimulationResult

JsonOption = Annotated[bool, Option("--json", help="Print only JSON on standard output.")]
CsvOption = Annotated[Path | None, Option(help="Also write the figures to this CSV file.")]
HtmlOption = Annotated[Path | None, Option(help="Also write a self-contained HTML report to this file.")]


def print_json(value: Any) -> None:
    print(orjson.dumps(value, option=orjson.OPT_INDENT_2).decode())


@contextmanager
def progress_bar(label: str) -> Iterator[Callable[[float], None]]:
    """Yield a function that takes the share of the work that is done. It draws only on a terminal."""
    if not sys.stderr.isatty():
        yield lambda share: None
        return
    from rich.console import Console
    from rich.progress import Progress

    with Progress(console=Console(stderr=True), transient=True) as bar:
        task = bar.add_task(label, total=1)
        yield lambda share: bar.update(task, completed=share)


class ResultOutput:
    """The destinations of a result. Make this before the run, so that a bad path is refused at once."""

    def __init__(
        self, as_json: bool, csv: Path | None, html: Path | None, inputs: Iterable[Path] = ()
    ) -> None:
        require_writable({"--csv": csv, "--html": html}, inputs)
        self._as_json = as_json
        self._csv = csv
        self._html = html

    def write(self, result: "SimulationResult") -> None:
        """Print the result and write its files. Raise InputError if every run failed or was refused."""
        from controlplane.cli.tables import show_simulation
        from twin.reporting.exports import export

        problems = result.errors + [row.refused for row in result.rows if row.refused]
        if problems and not result.has_figures:
            raise InputError(problems[0])
        if self._as_json:
            print_json(result.model_dump(mode="json"))
        else:
            show_simulation(result)
        if self._csv:
            self._csv.write_text(export(result, "csv"), encoding="utf-8", newline="")
        if self._html:
            self._html.write_text(export(result, "html"), encoding="utf-8", newline="")
