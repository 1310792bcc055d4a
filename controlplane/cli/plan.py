"""The `plan` command. It imports the twin only when it runs, so that `--help` is quick."""

from typing import Annotated

from typer import Option

from controlplane.cli.bundle_output import OutOption
from controlplane.cli.output import CsvOption, HtmlOption, JsonOption
from controlplane.cli.price_options import (
    DramPriceOption,
    HeadroomOption,
    StorageNicPriceOption,
    StoragePriceOption,
    parse_prices,
)
from controlplane.cli.scenario_options import (
    ClusterOption,
    OptionalScenarioArgument,
    RunOnServerOption,
    SettingsOption,
    TraceOption,
)
from twin.errors import InputError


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
    storage_nic_price: StorageNicPriceOption = 0,
    dram_price: DramPriceOption = None,
    storage_price: StoragePriceOption = None,
    headroom: HeadroomOption = 0.2,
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
    pools: Annotated[
        list[str] | None, Option(help="Try only colocated or only disaggregated pools. By default both.")
    ] = None,
    dram_cache_gb: Annotated[
        list[float] | None,
        Option(help="A size for each node's prefix cache in DRAM. Repeat it to try several."),
    ] = None,
    buffer_gb: Annotated[
        list[float] | None, Option(help="A size for each node's DRAM buffer. Repeat it to try several.")
    ] = None,
    trace: TraceOption = None,
    settings: SettingsOption = None,
    server: RunOnServerOption = None,
    as_json: JsonOption = False,
    csv: CsvOption = None,
    html: HtmlOption = None,
    out: OutOption = None,
) -> None:
    """Find the best deployments for a scenario's model, workload and SLO.

    Give --gpus, --requests-per-s, or both. For each kind of hardware, a plan takes up to a minute for a rack,
    and a few minutes for thousands of GPUs.
    """
    from controlplane.cli import simulations
    from controlplane.cli.decisions import run_and_write

    if gpus is None and requests_per_s is None:
        raise InputError("give --gpus, --requests-per-s, or both")
    prices = parse_prices(hardware or [], storage_nic_price, dram_price, storage_price)
    goal = {
        "gpus": gpus,
        "requests_per_s": requests_per_s,
        "headroom": headroom,
        "whole_racks": whole_racks,
        **prices.body,
        "precisions": [name.lower() for name in precision or []],
        "draft_tokens": mtp or [],
        "storage_nics": storage_nics or [],
        "policies": policy or [],
        "pools": [name.lower() for name in pools or []],
        "dram_cache_gb": dram_cache_gb or [],
        "buffer_gb": buffer_gb or [],
    }
    request = simulations.prepare(scenario, cluster, trace, settings or [], {"plan": goal})
    run_and_write(request._replace(files=request.files + prices.files), server, as_json, csv, html, out)
