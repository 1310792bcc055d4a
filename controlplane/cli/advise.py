"""The `advise` command. It imports the twin only when it runs, so that `--help` is quick."""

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


def advise(
    scenario: OptionalScenarioArgument = None,
    cluster: ClusterOption = None,
    trace: TraceOption = None,
    hardware: Annotated[
        list[str] | None,
        Option(
            metavar="NODE[=PRICE]",
            help="A kind of node and the price of one GPU-hour, as in hgx-h200=3.5. Give today's, and repeat "
            "it for any other to try.",
        ),
    ] = None,
    dram_price: DramPriceOption = None,
    storage_price: StoragePriceOption = None,
    storage_nic_price: StorageNicPriceOption = 0,
    requests_per_s: Annotated[
        float | None,
        Option(help="The demand. By default it is the workload's, or else what today's fleet can serve."),
    ] = None,
    headroom: HeadroomOption = 0.2,
    settings: SettingsOption = None,
    server: RunOnServerOption = None,
    as_json: JsonOption = False,
    csv: CsvOption = None,
    html: HtmlOption = None,
    out: OutOption = None,
) -> None:
    """Say what to change in a fleet, so that it serves the same demand within its SLO for less."""
    from controlplane.cli import simulations
    from controlplane.cli.decisions import run_and_write

    prices = parse_prices(hardware or [], storage_nic_price, dram_price, storage_price)
    goal = {"requests_per_s": requests_per_s, "headroom": headroom, **prices.body}
    name = f"Advice for {scenario or cluster}" + (f" on {trace.name}" if trace else "")
    request = simulations.prepare(
        scenario, cluster, trace, settings or [], {"advise": goal}, name[: simulations.MAX_NAME_CHARS]
    )
    run_and_write(request._replace(files=request.files + prices.files), server, as_json, csv, html, out)
