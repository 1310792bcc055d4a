"""Results on a terminal."""

from collections import Counter

from rich import box
from rich.console import Console
from rich.table import Column, Table

from twin.analysis.estimate.serving import Estimate
from twin.reporting.result_tables import notes, sections
from twin.reporting.text_table import TextTable
from twin.simulator.results.result import Result

_console = Console(markup=False, highlight=False, emoji=False)


def show_results(scenario: str, results: list[Result]) -> None:
    columns = [Column(result.policy, justify="right") for result in results]
    table = Table(
        Column("simulated", no_wrap=True), *columns, title=scenario, title_justify="left", box=box.SIMPLE_HEAD
    )
    for rows in sections(results):
        for row in rows:
            table.add_row(*row)
        table.add_row()
    _console.print(table)
    for result in results:
        _console.print(f"{result.policy}: {result.bottleneck}", style="bold")
    _console.print()
    for note in notes(results):
        _console.print(f"- {note}")


def show_estimates(estimates: list[Estimate]) -> None:
    headings = ("TTFT ms", "TPOT ms", "prefill tok/s/GPU", "output tok/s/GPU")
    columns = [Column(heading, justify="right") for heading in headings]
    table = Table(Column("id (estimated)", overflow="fold"), *columns, "parameters", box=box.SIMPLE_HEAD)
    for each in estimates:
        output_rate = each.decode_tok_s_gpu or each.e2e_output_tok_s_gpu
        figures = (each.ttft_ms, each.tpot_ms, each.prefill_tok_s_gpu, output_rate)
        table.add_row(
            each.id, *("-" if figure is None else f"{figure:,.1f}" for figure in figures), each.parameters
        )
    _console.print(table)
    counts = Counter(warning for each in estimates for warning in each.warnings)
    for each in estimates:
        if each.refused:
            _console.print(f"- {each.id} is refused: {each.refused}")
        for warning in each.warnings:
            if count := counts.pop(warning, 0):
                _console.print(f"- {each.id}{f' and {count - 1} more' if count > 1 else ''}: {warning}")


def show_table(title: str, text: TextTable, notes: list[str]) -> None:
    """One that is wider than it is long is turned on its side."""
    table = [text.headings, *text.rows]
    if len(table) < min(8, len(table[0])):
        table = [list(column) for column in zip(*table, strict=True)]
    first, *others = table[0]
    columns = [Column(heading, justify="right", overflow="fold") for heading in others]
    drawn = Table(
        Column(first, overflow="fold"), *columns, title=title, title_justify="left", box=box.SIMPLE_HEAD
    )
    for line in table[1:]:
        drawn.add_row(*line)
    _console.print(drawn)
    for note in notes:
        _console.print(f"- {note}")
