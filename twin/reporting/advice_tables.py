"""The advice as tables of text, as what each option takes, and as the same rows for a CSV file."""

from typing import Any

from twin.analysis.advice.options import TODAY, Advice, Option
from twin.analysis.sizing.costs import CostItem
from twin.reporting.csv_text import CsvRecord, class_prefix
from twin.reporting.fleet_cells import bounds_cells, common_caveats, describe_pools, pool_cells, with_range
from twin.reporting.text_table import TextTable
from twin.units import number, seconds, share


def options_table(advice: Advice) -> TextTable:
    is_priced = advice.options[0].cost_per_month is not None
    today = advice.options[0]
    statistic = "" if today.classes else today.scenario["slo"]["statistic"]  # Each class has its own.
    rows = []
    for label, option in zip(advice.labels, advice.options, strict=True):
        cells = {"option": label, "GPUs": with_range(option.gpus, option.gpus_range, number)}
        if is_priced:
            cells["cost a month"] = with_range(option.cost_per_month, option.cost_per_month_range, number)
        cells["against today"] = "" if option.name == TODAY else _change_in_cost(option)
        cells[f"TTFT {statistic}".strip()] = with_range(option.ttft_s, option.ttft_range_s, seconds)
        if statistic == "mean":
            cells["TTFT p99"] = seconds(option.ttft_p99_s)
        cells[f"TPOT {statistic}".strip()] = seconds(option.tpot_s)
        cells["SLO"] = "met" if option.meets_slo else "missed"
        cells["what limits it"] = option.limited_by
        rows.append(cells)
    table = _table_of(rows, text_headings=["option", "SLO", "what limits it"])
    names = [option.name for option in advice.options]
    return table._replace(marked_row=names.index(advice.recommended) if advice.recommended else None)


def further_tables(advice: Advice) -> dict[str, TextTable]:
    tables = {"What each option is made of, and what that costs a month": _costs_table(advice)}
    if advice.options[0].classes:
        tables["TTFT and TPOT of each class"] = _classes_table(advice)
    return tables


def describe_today(advice: Advice) -> str:
    today = advice.options[0]
    scenario = today.scenario
    model = scenario["cluster"]["model"].get("preset") or "the model"
    classes = scenario["workload"]["classes"]
    slos = [f"{_slo(each['slo'] or scenario['slo'])} for {each['name']}" for each in classes]
    return (
        f"Today {today.gpus:,} GPUs of {today.hardware} serve {model} ({describe_pools(today.pools)}). "
        f"The SLO is {'; '.join(slos) or _slo(scenario['slo'])}. {advice.demand}"
    )


def adoption_sections(advice: Advice) -> dict[str, list[str]]:
    """Return what each option takes, the recommended one first, and then what was ruled out."""
    common = common_caveats([option.caveats for option in advice.options])
    labelled = list(zip(advice.labels, advice.options, strict=True))
    labelled.sort(key=lambda pair: pair[1].name != advice.recommended)
    sections = {}
    for label, option in labelled:
        lines = option.to_adopt + [caveat for caveat in option.caveats if caveat not in common]
        if lines:
            sections[label] = lines
    if advice.ruled_out:
        sections["Ruled out"] = [f"{each.title}: {each.reason}" for each in advice.ruled_out]
    return sections


def advice_notes(advice: Advice) -> list[str]:
    return advice.notes + common_caveats([option.caveats for option in advice.options])


def advice_records(advice: Advice) -> list[CsvRecord]:
    records = []
    for option in advice.options:
        record: CsvRecord = {
            key: value for key, value in option if isinstance(value, str | float | int | None)
        }
        for field in "gpus_range", "cost_per_month_range", "ttft_range_s", "tpot_range_s":
            record.pop(field, None)
            record |= bounds_cells(field.replace("_range", ""), getattr(option, field))
        for key, item in option.costs:
            record |= {f"{key}_amount": item.amount, f"{key}_cost_per_month": item.cost_per_month}
        record |= pool_cells(option.pools)
        for name, latencies in option.classes.items():
            record |= {f"{class_prefix(name)}{key}": value for key, value in latencies}
        record["recommended"] = option.name == advice.recommended
        records.append(record | {"to_adopt": " ".join(option.to_adopt), "caveats": " ".join(option.caveats)})
    return records


def _costs_table(advice: Advice) -> TextTable:
    rows = []
    for label, option in zip(advice.labels, advice.options, strict=True):
        costs = option.costs
        rows.append(
            {
                "option": label,
                "pools": describe_pools(option.pools),
                "hit rate": share(option.hit_rate),
                "GPUs": _item(costs.gpus, f"{number(costs.gpus.amount)} in {option.hardware}"),
                "DRAM": _item(costs.dram, f"{number(costs.dram.amount / 1000, 1)} TB"),
                "storage": _item(costs.storage, f"{number(costs.storage.amount)} TB"),
                "storage NICs": _item(costs.nics, number(costs.nics.amount)),
            }
        )
    return _table_of(rows, text_headings=["option", "pools"])


def _classes_table(advice: Advice) -> TextTable:
    rows = []
    for label, option in zip(advice.labels, advice.options, strict=True):
        cells = {"option": label}
        for name, latencies in option.classes.items():
            cells |= {f"{name}: TTFT": seconds(latencies.ttft_s), f"{name}: TPOT": seconds(latencies.tpot_s)}
        rows.append(cells)
    return _table_of(rows, text_headings=["option"])


def _table_of(rows: list[dict[str, str]], text_headings: list[str]) -> TextTable:
    headings = list(rows[0])
    numeric_headings = [heading for heading in headings if heading not in text_headings]
    return TextTable(headings, [list(row.values()) for row in rows], numeric_headings)


def _item(item: CostItem, amount: str) -> str:
    if not item.amount:
        return "none"
    return (
        f"{amount}, not priced"
        if item.cost_per_month is None
        else f"{amount}, for {number(item.cost_per_month)}"
    )


def _change_in_cost(option: Option) -> str:
    percent = round(100 * option.saving)
    return f"{abs(percent)}% {'less' if percent > 0 else 'more'}" if percent else "the same"


def _slo(slo: dict[str, Any]) -> str:
    return f"a {slo['statistic']} TTFT of {seconds(slo['ttft_s'])} and TPOT of {seconds(slo['tpot_s'])}"
