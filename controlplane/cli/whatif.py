"""The `whatif` commands. They import the twin only when they run, so that `--help` is quick."""

from typing import Annotated, Any

from typer import Argument, Option, Typer

from controlplane.cli.output import CsvOption, HtmlOption, JsonOption, ResultOutput, print_json
from controlplane.cli.processes import DEFAULT_URL
from controlplane.cli.remote import connect
from controlplane.cli.scenario_options import (
    ClusterOption,
    OptionalScenarioArgument,
    RunOnServerOption,
    SettingsOption,
    TraceOption,
)
from twin.errors import InputError
from twin.io.terminal import say, warn

FAULT_EXAMPLE = "'{kind: flush, at_s: 60}'"

whatif = Typer(
    name="whatif",
    help="Compare policies, sweep settings, find capacity and inject faults, all in the twin.",
    no_args_is_help=True,
)
SimulationId = Annotated[int, Argument(help="The simulation's id, as `twinpath whatif list` shows it.")]
StoredOnServerOption = Annotated[
    str,
    Option(envvar="TWINPATH_SERVER", help="The control plane's address. It needs a token in TWINPATH_TOKEN."),
]


@whatif.command()
def run(
    scenario: OptionalScenarioArgument = None,
    cluster: ClusterOption = None,
    trace: TraceOption = None,
    settings: SettingsOption = None,
    policies: Annotated[
        list[str] | None,
        Option("--policy", help="Use this policy preset, such as dualpath. Repeat it to compare several."),
    ] = None,
    vary: Annotated[
        list[str] | None,
        Option(
            metavar="KEY=A,B",
            help="Try each of these values, as in workload.agents=256,512. Repeat it to sweep several keys.",
        ),
    ] = None,
    faults: Annotated[
        list[str] | None,
        Option(
            "--fault",
            metavar="YAML",
            help=f"Add a fault, as in {FAULT_EXAMPLE}. Repeat it to add several.",
        ),
    ] = None,
    load: Annotated[
        float, Option(help="Multiply the workload's own load by this. To sweep it, give --vary load=1,2,4.")
    ] = 1,
    baseline: Annotated[
        bool,
        Option(
            "--baseline", help="Also run the starting point with none of the changes, and compare with it."
        ),
    ] = False,
    seeds: Annotated[
        int, Option(help="Run each combination with this many seeds. Two or more give each figure a range.")
    ] = 1,
    capacity: Annotated[
        bool, Option("--capacity", help="Search each combination for the highest load that meets the SLO.")
    ] = False,
    name: Annotated[str, Option(help="A name for the result. By default it says what was asked.")] = "",
    server: RunOnServerOption = None,
    wait: Annotated[
        bool, Option(help="Wait for the result. --no-wait prints the id at once, and needs --server.")
    ] = True,
    force: Annotated[
        bool, Option("--force", help="Run on this machine even if that is over 200 million requests.")
    ] = False,
    as_json: JsonOption = False,
    csv: CsvOption = None,
    html: HtmlOption = None,
) -> None:
    """Simulate every combination of the values given, on this machine or on a server's workers."""
    from controlplane.cli import simulations
    from controlplane.cli.whatif_request import prepare_whatif

    if not wait and not server:
        raise InputError("--no-wait needs --server")
    if force and server:
        raise InputError("--force does not lift a server's limits; leave out --server, or --force")
    options = {
        "vary": _varied_values(policies or [], vary or []),
        "faults": [_parse_fault(fault) for fault in faults or []],
        "load": load,
        "baseline": baseline,
        "seeds": seeds,
        "find_capacity": capacity,
    }
    request = prepare_whatif(scenario, cluster, trace, settings or [], options, name)
    output = ResultOutput(as_json, csv, html, request.files)
    if server and not wait:
        started = simulations.start_on_server(request, server)
        print_json(started.model_dump(mode="json") if as_json else started.id)
    else:
        output.write(simulations.run_to_end(request, server, force))


@whatif.command("list")
def list_simulations(server: StoredOnServerOption = DEFAULT_URL) -> None:
    """List a server's latest what-ifs and plans. The columns are id, kind, state, progress and name."""
    from controlplane.whatif.schemas import SimulationPage

    for summary in connect(server).get("simulations", SimulationPage).items:
        say(summary.id, summary.kind, summary.state, f"{summary.progress:.0%}", summary.name)


@whatif.command()
def show(
    number: SimulationId,
    server: StoredOnServerOption = DEFAULT_URL,
    as_json: JsonOption = False,
    csv: CsvOption = None,
    html: HtmlOption = None,
) -> None:
    """Wait for a server's what-if or plan to end, and show its result."""
    from controlplane.cli import simulations

    output = ResultOutput(as_json, csv, html)
    output.write(simulations.wait_for(server, number))


@whatif.command()
def cancel(number: SimulationId, server: StoredOnServerOption = DEFAULT_URL) -> None:
    """Stop a server's what-if or plan. The runs that have finished are kept."""
    from controlplane.whatif.schemas import SimulationSummary

    summary = connect(server).post(f"simulations/{number}/cancel", b"", SimulationSummary)
    say(summary.state)
    if summary.state != "cancelled":
        warn(f"Simulation {number} had already ended, so nothing was cancelled.")


def _parse_fault(text: str) -> dict[str, Any]:
    from twin.io.text import parse_text

    fault = parse_text(text, "--fault")
    if not isinstance(fault, dict):
        raise InputError(f"--fault {text:.60}: give the fault's keys and values, as in {FAULT_EXAMPLE}")
    return fault


def _varied_values(policies: list[str], sweeps: list[str]) -> dict[str, list[Any]]:
    """Return the values to try for each key. A key that is given twice has the values of both."""
    from twin.io.text import parse_setting

    varied: dict[str, list[Any]] = {"policy": list(policies)} if policies else {}
    for sweep in sweeps:
        key, values = parse_setting(sweep, "--vary", many=True)
        varied.setdefault(key, []).extend(values)
    return varied
