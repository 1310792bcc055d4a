"""This module prints results on a terminal."""

from collections import defaultdict
from typing import TYPE_CHECKING

from rich import box
from rich.table import Column, Table
from rich.text import Text

from twin.io.rich_console import PlainConsole
from twin.io.terminal import printable_lines
from twin.reporting.comparison import Comparison
from twin.reporting.text_table import TextTable
from twin.units import number

if TYPE_CHECKING:
    from twin.analysis.estimate.serving import Estimate
    from twin.analysis.simulation_result import SimulationResult

LABEL_COLUMN = 0
MAX_COLUMN_CHARS = 32
WRAP_CELLS_AT_CHARS = 20
COLUMN_GAP_CHARS = 3
"""Rich pads a column on both sides, and then draws a divider."""

_console = PlainConsole()


def show_comparison(comparison: Comparison) -> None:
    """Print the results of `simulate` or `compare`, with a column for each run."""
    headings = ["", *comparison.labels]
    rows = []
    for section in comparison.sections():
        rows += [*section, [""] * len(headings)]
    _print_table(f"{comparison.title}, simulated", TextTable(headings, rows[:-1]))
    for verdict in comparison.verdicts():
        _console.print(verdict, style="bold")
    _console.print()
    _show_notes(comparison.notes())
    _show_defaults(comparison.defaults())


def show_simulation(result: "SimulationResult") -> None:
    """Print the result of a what-if or a plan."""
    from twin.reporting.presentation import presentation_of  # `simulate` starts sooner without it.

    presentation = presentation_of(result)
    title = f"{result.name}, simulated"
    if presentation.verdict:
        _console.print(presentation.verdict, style="bold", end="\n\n")
    if presentation.lead:
        _console.print(presentation.lead, end="\n\n")
    if presentation.warning:
        _console.print(presentation.warning, style="yellow", end="\n\n")
    if presentation.table.rows:
        _print_table(title, presentation.table)
    for class_title, class_table in presentation.class_tables.items():
        _print_table(class_title, class_table)
    for section_title, lines in presentation.sections.items():
        _console.print(section_title, style="table.title")
        _show_notes(lines)
        _console.print()
    if result.state != "done":
        _console.print(f"The simulation's state is {result.state}: not every run finished.", style="bold")
    _show_notes(presentation.notes)
    _show_defaults(presentation.defaults)


def show_estimates(estimates: list["Estimate"]) -> None:
    headings = ["TTFT (ms)", "TPOT (ms)", "prefill tokens/s per GPU", "output tokens/s per GPU"]
    figure_columns = [Column(heading, justify="right") for heading in headings]
    columns = [Column("id", overflow="fold"), *figure_columns, Column("cost model parameters")]
    table = _titled_table("Operating points, estimated", columns)
    for estimate in estimates:
        output_rate = estimate.decode_tok_s_gpu or estimate.e2e_output_tok_s_gpu
        figures = [estimate.ttft_ms, estimate.tpot_ms, estimate.prefill_tok_s_gpu, output_rate]
        table.add_row(estimate.id, *(number(figure, 1) for figure in figures), estimate.parameters)
    _console.print(table)
    _show_notes(_estimate_notes(estimates))


def show_table(title: str, table: TextTable, notes: list[str]) -> None:
    _print_table(title, table)
    _show_notes(notes)


def _estimate_notes(estimates: list["Estimate"]) -> list[str]:
    """Return each refusal, and then each distinct warning once, with the points that have it."""
    lines = [f"Row '{each.id}' is refused: {each.refused}" for each in estimates if each.refused]
    ids_with_warning = defaultdict[str, list[str]](list)
    for estimate in estimates:
        for warning in estimate.warnings:
            ids_with_warning[warning].append(estimate.id)
    for warning, (first_id, *other_ids) in ids_with_warning.items():
        points = f"Row '{first_id}' and {len(other_ids)} more" if other_ids else f"Row '{first_id}'"
        lines.append(f"{points}: {warning}")
    return lines


def _print_table(title: str, text: TextTable) -> None:
    """Print the table. One that is too wide is printed in parts, each of which repeats the first column."""
    text = _printable_table(text.narrowed())
    widths = [_column_width(text, index) for index in range(len(text.headings))]
    _console.print(title, style="table.title")  # As a table's title, it would wrap at the table's width.
    for part in _parts_that_fit(widths):
        columns = [
            Column(
                Text(text.headings[index]),
                justify="left" if index == LABEL_COLUMN else "right",
                overflow="fold",
                width=widths[index],
            )
            for index in part
        ]
        table = _titled_table("", columns)
        for row in text.rows:
            table.add_row(*(Text(row[index]) for index in part))
        _console.print(table)


def _printable_table(text: TextTable) -> TextTable:
    """Return the table as it will be shown. A line break in a cell puts a range below its figure."""
    rows = [list(map(printable_lines, row)) for row in text.rows]
    return TextTable(list(map(printable_lines, text.headings)), rows)


def _column_width(text: TextTable, index: int) -> int:
    """Return a width that breaks no word, and wraps only long cells."""
    cells = [row[index] for row in text.rows]
    words = " ".join([text.headings[index], *cells]).split()
    longest_word = max(map(len, words), default=0)
    longest_cell = max((len(line) for cell in cells for line in cell.splitlines()), default=0)
    if index != LABEL_COLUMN:
        longest_cell = min(longest_cell, WRAP_CELLS_AT_CHARS)
    return min(MAX_COLUMN_CHARS, max(longest_word, longest_cell))


def _parts_that_fit(widths: list[int]) -> list[list[int]]:
    """Group the columns' indices into parts that fit the terminal. Each begins with the label column."""
    parts = [[LABEL_COLUMN]]
    for index in range(1, len(widths)):
        part = parts[-1]
        needed = sum(widths[column] + COLUMN_GAP_CHARS for column in [*part, index])
        if needed < _console.width or part == [LABEL_COLUMN]:
            part.append(index)
        else:
            parts.append([LABEL_COLUMN, index])
    return parts


def _titled_table(title: str, columns: list[Column]) -> Table:
    return Table(*columns, title=title, title_justify="left", box=box.SIMPLE_HEAD)


def _show_defaults(lines: list[str]) -> None:
    if lines:
        _console.print()
        _console.print("Defaults that this result rests on:")
        _show_notes(lines)


def _show_notes(lines: list[str]) -> None:
    for line in lines:
        _console.print(f"- {line}")
