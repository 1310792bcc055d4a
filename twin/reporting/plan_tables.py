"""The planner's recommendation as a table of text, as notes, and as the same rows for a CSV file."""

from collections.abc import Callable
from typing import NamedTuple

from twin.analysis.planner.recommendation import Deployment, Recommendation
from twin.reporting.csv_text import CsvRecord
from twin.reporting.fleet_cells import bounds_cells, common_caveats, describe_pools, pool_cells, with_range
from twin.reporting.text_table import TextTable
from twin.units import counted, number, per_second, seconds

_RANGE_FIELDS = {"requests_per_s": "requests_per_s_range", "ttft_s": "ttft_range_s", "tpot_s": "tpot_range_s"}


class PlanColumn(NamedTuple):
    heading: str
    cell: Callable[[Deployment], str]
    is_numeric: bool = False


def plan_table(recommendation: Recommendation) -> TextTable:
    """Return a row for each deployment on the shortlist."""
    deployments = recommendation.shortlist
    columns = _columns(is_priced=any(deployment.cost_per_hour for deployment in deployments))
    labelled = zip(recommendation.labels, deployments, strict=True)
    return TextTable(
        headings=["deployment", *(column.heading for column in columns)],
        rows=[[label, *(column.cell(deployment) for column in columns)] for label, deployment in labelled],
        numeric_headings=[column.heading for column in columns if column.is_numeric],
        marked_row=deployments.index(recommendation.best) if recommendation.best else None,
    )


def plan_caveats(recommendation: Recommendation) -> dict[str, list[str]]:
    """Return a section that gives each caveat once, with the numbers of the rows that it is about."""
    rows_by_caveat: dict[str, list[str]] = {}
    deployments = recommendation.shortlist
    common = common_caveats([deployment.caveats for deployment in deployments])
    for row, deployment in enumerate(deployments, start=1):
        for caveat in deployment.caveats:
            if caveat not in common:
                rows_by_caveat.setdefault(caveat, []).append(str(row))
    lines = [f"Every row: {caveat}" for caveat in common]
    for caveat, rows in rows_by_caveat.items():
        lines.append(f"{'Rows' if len(rows) > 1 else 'Row'} {', '.join(rows)}: {caveat}")
    return {"Caveats": lines} if lines else {}


def plan_notes(recommendation: Recommendation) -> list[str]:
    search = (
        f"The planner rated {recommendation.screened:,} deployments with formulas, and simulated "
        f"{recommendation.simulated} of them. The table leaves out any that is slower than a cheaper one, "
        "unless it is the best of its hardware or of its kind of pools."
    )
    return [search, *recommendation.notes]


def plan_records(recommendation: Recommendation) -> list[CsvRecord]:
    """Return the table's rows. The first release's columns come first, for programs that count columns."""
    records = []
    for deployment in recommendation.shortlist:
        record: CsvRecord = deployment.model_dump(exclude={"sides", "scenario", *_RANGE_FIELDS.values()})
        later = {key: record.pop(key) for key in ("dram_cache_gb", "buffer_gb", "hit_rate", "caveats")}
        record |= pool_cells(deployment.sides) | later | {"caveats": " ".join(deployment.caveats)}
        for column, field in _RANGE_FIELDS.items():
            record |= bounds_cells(column, getattr(deployment, field))
        records.append(record | {"best": deployment == recommendation.best})
    return records


def _columns(is_priced: bool) -> list[PlanColumn]:
    cost_heading = f"{'cost' if is_priced else 'GPU-hours'} per million output tokens"
    hourly = PlanColumn(
        "cost an hour", lambda deployment: number(deployment.cost_per_hour, 2), is_numeric=True
    )
    return [
        PlanColumn("pools", lambda deployment: describe_pools(deployment.sides)),
        PlanColumn("settings", _settings),
        PlanColumn("requests a second", _rate, is_numeric=True),
        PlanColumn("TTFT", lambda each: with_range(each.ttft_s, each.ttft_range_s, seconds), is_numeric=True),
        PlanColumn("TPOT", lambda each: with_range(each.tpot_s, each.tpot_range_s, seconds), is_numeric=True),
        *([hourly] if is_priced else []),
        PlanColumn(cost_heading, _token_cost, is_numeric=True),
        PlanColumn("bottleneck", lambda deployment: deployment.bottleneck),
    ]


def _rate(deployment: Deployment) -> str:
    return with_range(deployment.requests_per_s, deployment.requests_per_s_range, per_second)


def _token_cost(deployment: Deployment) -> str:
    """Return two decimals, or three significant digits for a cost below 1."""
    cost = deployment.token_cost
    return number(cost, 2) if cost >= 1 else f"{cost:#.3g}"


def _settings(deployment: Deployment) -> str:
    mtp = counted(deployment.draft_tokens, "MTP draft token") if deployment.draft_tokens else "no MTP"
    settings = [deployment.policy, deployment.precision, mtp]
    if deployment.dram_cache_gb:
        settings.append(f"{number(deployment.dram_cache_gb)} GB DRAM cache")
    if deployment.buffer_gb:
        settings.append(f"{number(deployment.buffer_gb)} GB buffer")
    nics = deployment.storage_nics
    settings.append(f"{counted(nics, 'storage NIC')} per node" if nics else "no store")
    return ", ".join(settings)
