"""A finished what-if or plan as rows, for the terminal, the dashboard and the report alike."""

from collections.abc import Callable
from typing import Any

from twin.analysis.planner.answer import Placed
from twin.reporting.result_tables import KEEPING_NEEDS
from twin.units import UNKNOWN, number, seconds, share

Json = dict[str, Any]
FIGURES: dict[str, tuple[str, Callable[[float], str]]] = {
    "capacity_load": ("highest load within the SLO", lambda value: f"{value:,.7g}"),
    "capacity_requests_per_s": ("capacity, requests/s", lambda value: number(value, 1)),
    "jct_s": ("JCT", seconds),
    "requests_per_s": ("requests/s", lambda value: number(value, 1)),
    "output_tokens_per_s": ("output tokens/s", number),
    "ttft_mean_s": ("TTFT mean", seconds),
    "ttft_p99_s": ("TTFT p99", seconds),
    "tpot_mean_s": ("TPOT mean", seconds),
    "tpot_p99_s": ("TPOT p99", seconds),
    "slo_attainment": ("within the SLO", share),
    "prefill_share": ("KV read by prefill", share),
    "decode_share": ("KV read by decode", share),
    "kept_share": ("KV kept by decode", share),
    "rejected": ("rejected", number),
    "retries": ("retries", number),
    "failed": ("failed", number),
}


def summary(document: Json) -> tuple[list[list[str]], list[str]]:
    """Its table, and its notes."""
    if answer := document.get("answer"):
        choices = answer["front"] + [each for each in answer["by_hardware"] if each not in answer["front"]]
        counts = "{screened:,} layouts were screened in closed form, and {simulated} simulated.".format(
            **answer
        )
        return plan_table(choices), [answer["verdict"], counts, *answer["notes"], *document["assumptions"]]
    return study_table(document["rows"]), document["errors"] + study_notes(
        document["runs"], document["rows"]
    ) + document["assumptions"]


def row_label(row: Json) -> str:
    short = (f"{key.partition('.')[2] or key}={value!s:.80}" for key, value in row["settings"].items())
    return ", ".join(each.removeprefix("policy=").removeprefix("run=") for each in short) or "as given"


def study_table(rows: list[Json]) -> list[list[str]]:
    """Headings, then a line for each point. A figure that is nothing everywhere is left out."""
    shown = [name for name in FIGURES if any((row["figures"].get(name) or {}).get("mean") for row in rows)]
    lines = [[row_label(row), *(_cell(name, row["figures"].get(name)) for name in shown)] for row in rows]
    return [["simulated", *(FIGURES[name][0] for name in shown)], *lines]


def _cell(name: str, interval: Json | None) -> str:
    if interval is None:
        return UNKNOWN
    word, mean = FIGURES[name][1], interval["mean"]
    return word(mean) + ("" if interval["high"] is None else f" ± {word(interval['high'] - mean)}")


def study_notes(runs: list[Json], rows: list[Json]) -> list[str]:
    notes = [
        f"{row_label(row)}: {row['bottleneck'] or row['refused']}"
        for row in rows
        if row["bottleneck"] or row["refused"]
    ]
    if any(row["seeds"] > 1 for row in rows):
        notes.append("± is a 95% interval over seeds. It leaves out the twin's own error.")
    for run in runs:
        if found := (run["outcome"] or {}).get("capacity"):
            notes.append(f"The load is {found['key']}; the other figures are at that load.")
            if not (found["best"] and found["bounded"]):
                what = (
                    "no load was found to miss the SLO, so this is a lower bound"
                    if found["best"]
                    else "no load meets the SLO"
                )
                notes.append(f"{row_label(run)}: {what}.")
    if any((row["figures"].get("kept_share") or {}).get("mean") for row in rows):
        notes.append(KEEPING_NEEDS)
    first = next(
        (run["outcome"]["result"] for run in runs if run["outcome"] and run["outcome"]["result"]), None
    )
    return list(dict.fromkeys(notes + (first["warnings"] if first else [])))


def plan_table(choices: list[Json]) -> list[list[str]]:
    priced = any(choice["cost_per_hour"] for choice in choices)
    cost = "cost_per_million_tokens" if priced else "gpu_hours_per_million_tokens"
    headings = ["hardware", "GPUs", "prefill", "decode", "with", "requests/s", "TTFT", "TPOT"]
    lines = [
        [
            each["hardware"],
            str(each["gpus"]),
            *(str(Placed(**side)) for side in (each["sides"]["prefill"], each["sides"]["decode"])),
            "{policy}, {precision}, MTP {draft_tokens}, storage NICs {storage_nics}".format(**each),
            number(each["requests_per_s"], 1),
            seconds(each["ttft_s"]),
            seconds(each["tpot_s"]),
            f"{each[cost]:.3g}",
            each["bottleneck"],
        ]
        for each in choices
    ]
    return [[*headings, f"{'cost' if priced else 'GPU-hours'} a million tokens", "limit"], *lines]
