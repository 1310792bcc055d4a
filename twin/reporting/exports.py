"""A finished what-if or plan as a file."""

import csv
from io import StringIO
from typing import Any

from pydantic_core import to_json

from twin.reporting.whatif_tables import Json

MEDIA_TYPES = {
    "json": "application/json",
    "csv": "text/csv; charset=utf-8",
    "html": "text/html; charset=utf-8",
}


def export(document: Json, kind: str) -> str:
    if kind == "html":
        from twin.reporting.whatif_report import to_report

        return to_report(document)
    return to_csv(document) if kind == "csv" else to_json(document, indent=2).decode()


def to_csv(document: Json) -> str:
    """Figures are unrounded, and unknown is empty."""
    if answer := document.get("answer"):
        records = [
            {key: value for key, value in choice.items() if key not in ("sides", "scenario")}
            | {
                f"{role}_{key}": value
                for role, side in choice["sides"].items()
                for key, value in side.items()
            }
            for choice in answer["front"]
        ]
    else:
        records = [
            row["settings"]
            | {"seeds": row["seeds"]}
            | {
                name + ("" if part == "mean" else f"_{part}"): value
                for name, interval in row["figures"].items()
                for part, value in (interval or {"mean": None}).items()
                if part == "mean" or value is not None
            }
            | {"bottleneck": row["bottleneck"], "refused": row["refused"]}
            for row in document["rows"]
        ]
    text = StringIO()
    writer = csv.DictWriter(text, ["basis", *dict.fromkeys(key for record in records for key in record)])
    writer.writeheader()
    writer.writerows(
        {"basis": "simulated"} | {key: _inert(value) for key, value in each.items()} for each in records
    )
    return text.getvalue()


def _inert(value: Any) -> Any:
    """A spreadsheet would run text that begins as a formula does."""
    return (
        f"'{value}" if isinstance(value, str) and value.lstrip().startswith(("=", "+", "-", "@")) else value
    )
