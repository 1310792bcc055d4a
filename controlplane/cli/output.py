"""The commands print and write their output through this module."""

import sys
import time
from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any

import orjson
from typer import Option

from twin.errors import InputError
from twin.io.console import require_writable
from twin.io.output_files import write_output
from twin.io.terminal import printable, say_json, warn

if TYPE_CHECKING:
    from twin.analysis.simulation_result import SimulationResult

JsonOption = Annotated[bool, Option("--json", help="Print only JSON on standard output.")]
CsvOption = Annotated[Path | None, Option(help="Also write the figures to this CSV file.")]
HtmlOption = Annotated[Path | None, Option(help="Also write a self-contained HTML report to this file.")]

QUIET_S = 5
"""A line of progress comes no sooner than this after the start, or after the last line."""
PROGRESS_STEP = 0.1
LONGEST_SILENCE_S = 60


def print_json(value: Any) -> None:
    say_json(orjson.dumps(value, option=orjson.OPT_INDENT_2).decode())


@contextmanager
def progress_bar(label: str) -> Iterator[Callable[[float], None]]:
    """Yield a function that takes the share of the work that is done. A terminal gets a bar."""
    if not sys.stderr.isatty():
        yield _ProgressLines(label).update
        return
    from rich.markup import escape
    from rich.progress import Progress

    from twin.io.rich_console import PlainConsole

    with Progress(console=PlainConsole(stderr=True), transient=True) as bar:
        task = bar.add_task(escape(printable(label)), total=1)
        yield lambda share: bar.update(task, completed=share)


class _ProgressLines:
    """A log or a pipe gets a plain line for each tenth of a long command, or one a minute if it is slower."""

    def __init__(self, label: str) -> None:
        self._label = label
        self._started_at = time.monotonic()
        self._printed_at = self._started_at
        self._next_share = 0.0

    def update(self, share: float) -> None:
        now = time.monotonic()
        wait_s = QUIET_S if share >= self._next_share else LONGEST_SILENCE_S
        if now - self._printed_at < wait_s:
            return
        self._printed_at = now
        self._next_share = share + PROGRESS_STEP
        warn(f"{self._label}: {min(share, 1):.0%} after {now - self._started_at:,.0f} s")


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
            write_output(self._csv, export(result, "csv"))
        if self._html:
            write_output(self._html, export(result, "html"))
