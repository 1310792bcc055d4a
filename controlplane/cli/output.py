"""What the commands print and write."""

import sys
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Annotated, Any

import orjson
from typer import Option

from twin.errors import InputError

JsonOption = Annotated[bool, Option("--json", help="Print JSON alone.")]
Json = JsonOption
Csv = Annotated[Path | None, Option(help="Also write the figures here.")]
Html = Annotated[Path | None, Option(help="Also write a self-contained report here.")]


def print_json(value: Any) -> None:
    print(orjson.dumps(value, option=orjson.OPT_INDENT_2).decode())


@contextmanager
def progress_bar(label: str) -> Iterator[Callable[[float], None]]:
    if not sys.stderr.isatty():
        yield lambda share: None
        return
    from rich.console import Console
    from rich.progress import Progress

    with Progress(console=Console(stderr=True), transient=True) as bar:
        task = bar.add_task(label, total=1)
        yield lambda share: bar.update(task, completed=share)


def present(document: dict[str, Any], as_json: bool, csv: Path | None, html: Path | None) -> None:
    """A what-if or a plan that has ended."""
    from controlplane.cli.tables import show_table
    from twin.reporting.exports import export
    from twin.reporting.text_table import TextTable
    from twin.reporting.whatif_tables import summary

    refusals = document["errors"] + [row["refused"] for row in document["rows"] if row["refused"]]
    if refusals and not any(row["figures"] for row in document["rows"]):
        raise InputError(refusals[0])
    if as_json:
        print_json(document)
    else:
        (headings, *rows), notes = summary(document)
        show_table(f"{document['name']}, simulated", TextTable(headings, rows), notes)
    for kind, path in ("csv", csv), ("html", html):
        if path:
            path.write_text(export(document, kind), encoding="utf-8", newline="")
