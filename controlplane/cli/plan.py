"""The planner's command."""

from pathlib import Path
from typing import Annotated, Any

from typer import Option

from controlplane.cli.output import Csv, Html, Json, present
from controlplane.cli.predict import Settings, Trace
from controlplane.cli.whatif import Live, Source, Workers
from twin.io.console import require_writable


def plan(
    scenario: Source = None,
    cluster: Live = None,
    gpus: Annotated[int | None, Option(help="The budget.")] = None,
    requests_per_s: Annotated[float | None, Option(help="Or the target, or both.")] = None,
    hardware: Annotated[
        list[str] | None,
        Option(metavar="NODE[=PRICE]", help="A name or a file, and its price a GPU-hour. Repeat it."),
    ] = None,
    storage_nic_price: Annotated[float, Option(help="An hour, for each.")] = 0,
    headroom: Annotated[float, Option(help="The share of capacity that stays unused.")] = 0.2,
    whole_racks: Annotated[bool, Option("--whole-racks", help="Pay by the NVLink domain.")] = False,
    precision: Annotated[
        list[str] | None, Option(help="Repeat it to try several, as with the next three.")
    ] = None,
    mtp: Annotated[list[int] | None, Option(help="Draft tokens.")] = None,
    storage_nics: Annotated[list[int] | None, Option(help="On each node.")] = None,
    policy: Annotated[list[str] | None, Option(help="A preset.")] = None,
    trace: Trace = None,
    settings: Settings = None,
    server: Workers = None,
    as_json: Json = False,
    csv: Csv = None,
    html: Html = None,
) -> None:
    """Find the best layouts for a scenario's model, workload and SLO."""
    from controlplane.cli.asking import ask

    require_writable("--csv", csv)
    require_writable("--html", html)
    goal = {
        "gpus": gpus,
        "requests_per_s": requests_per_s,
        "headroom": headroom,
        "whole_racks": whole_racks,
        "offers": [_offer(each) | {"storage_nic_hour": storage_nic_price} for each in hardware or ()],
        "precisions": [each.lower() for each in precision or ()],
        "draft_tokens": mtp or [],
        "storage_nics": storage_nics or [],
        "policies": policy or [],
    }
    present(ask(scenario, cluster, trace, settings or [], server, {"plan": goal}), as_json, csv, html)


def _offer(text: str) -> dict[str, Any]:
    from twin.io.files import DESCRIPTIONS, read_mapping

    name, _, price = (part.strip() for part in text.partition("="))
    return {
        "hardware": read_mapping(Path(name)) if name.lower().endswith(DESCRIPTIONS) else name,
        "gpu_hour": price or None,
    }
