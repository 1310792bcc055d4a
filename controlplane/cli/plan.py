"""The `plan` command. It imports the twin only when it runs, so that `--help` is quick."""

from pathlib import Path
from typing import Annotated, Any, NamedTuple

from typer import Option

from controlplane.cli.output import CsvOption, HtmlOption, JsonOption, ResultOutput
from controlplane.cli.scenario_options import (
    ClusterOption,
    OptionalScenarioArgument,
    RunOnServerOption,
    SettingsOption,
    TraceOption,
)
from twin.errors import InputError


class _ParsedOffer(NamedTuple):
    body: dict[str, Any]
    file: Path | None
    """The hardware was read from this file, unless it is in the catalog."""


def plan(
    scenario: OptionalScenarioArgument = None,
    cluster: ClusterOption = None,
    gpus: Annotated[
        int | None, Option(help="The most GPUs to use. Alone, it asks for the fastest deployment.")
    ] = None,
    requests_per_s: Annotated[
        float | None, Option(help="The request rate to serve. It asks for the cheapest deployment that does.")
    ] = None,
    hardware: Annotated[
        list[str] | None,
        Option(
            metavar="NODE[=PRICE]",
            help="A kind of node, as a catalog name or a file, and the price of one GPU-hour, as in "
            "hgx-h200=3.5. Repeat it to compare several.",
        ),
    ] = None,
    storage_nic_price: Annotated[float, Option(help="The price of one storage NIC for an hour.")] = 0,
    headroom: Annotated[float, Option(help="The share of capacity to leave unused, from 0 to 0.9.")] = 0.2,
    whole_racks: Annotated[
        bool, Option("--whole-racks", help="Pay for whole NVLink domains, even if some nodes stay idle.")
    ] = False,
    precision: Annotated[
        list[str] | None, Option(help="A precision for the weights, such as fp8. Repeat it to try several.")
    ] = None,
    mtp: Annotated[
        list[int] | None,
        Option(help="A number of draft tokens for multi-token prediction. Repeat it to try several."),
    ] = None,
    storage_nics: Annotated[
        list[int] | None, Option(help="A number of storage NICs on each node. Repeat it to try several.")
    ] = None,
    policy: Annotated[
        list[str] | None, Option(help="A policy preset, such as dualpath. Repeat it to try several.")
    ] = None,
    trace: TraceOption = None,
    settings: SettingsOption = None,
    server: RunOnServerOption = None,
    as_json: JsonOption = False,
    csv: CsvOption = None,
    html: HtmlOption = None,
) -> None:
    """Find the best deployments for a scenario's model, workload and SLO.

    Give --gpus, --requests-per-s, or both.
    """
    from controlplane.cli import simulations

    if gpus is None and requests_per_s is None:
        raise InputError("give --gpus, --requests-per-s, or both")
    offers = [_parse_offer(text, storage_nic_price) for text in hardware or []]
    goal = {
        "gpus": gpus,
        "requests_per_s": requests_per_s,
        "headroom": headroom,
        "whole_racks": whole_racks,
        "offers": [offer.body for offer in offers],
        "precisions": [name.lower() for name in precision or []],
        "draft_tokens": mtp or [],
        "storage_nics": storage_nics or [],
        "policies": policy or [],
    }
    request = simulations.prepare(scenario, cluster, trace, settings or [], {"plan": goal})
    hardware_files = [offer.file for offer in offers if offer.file]
    output = ResultOutput(as_json, csv, html, request.files + hardware_files)
    output.write(simulations.run_to_end(request, server))


def _parse_offer(text: str, storage_nic_price: float) -> _ParsedOffer:
    """Return a hardware offer, from `NODE` or `NODE=PRICE`."""
    from twin.io.files import DESCRIPTION_SUFFIXES, read_mapping

    node, _, price = text.partition("=")
    node = node.strip()
    file = Path(node) if node.lower().endswith(DESCRIPTION_SUFFIXES) else None
    body = {
        "hardware": read_mapping(file) if file else node,
        "gpu_hour": price.strip() or None,
        "storage_nic_hour": storage_nic_price,
    }
    return _ParsedOffer(body, file)
