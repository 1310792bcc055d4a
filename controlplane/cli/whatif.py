"""Commands for what-if runs."""

from typing import Annotated, Any

from typer import Argument, Option, Typer

from controlplane.cli.output import Csv, Html, Json, present, print_json
from controlplane.cli.predict import Settings, Trace
from controlplane.cli.remote import call
from twin.errors import InputError
from twin.io.console import require_writable

whatif = Typer(
    name="whatif", help="Compare, sweep, search and break a cluster in the twin.", no_args_is_help=True
)
Source = Annotated[str | None, Argument(help="A scenario's file, or a built-in name.")]
Live = Annotated[str | None, Option(help="Start from this live cluster, as it is now.")]
Workers = Annotated[
    str | None,
    Option(envvar="TWINPATH_SERVER", help="Run on its workers and store it there, with TWINPATH_TOKEN."),
]
Keeper = Annotated[
    str, Option(envvar="TWINPATH_SERVER", help="The control plane. The token is TWINPATH_TOKEN.")
]
LOCAL = "http://127.0.0.1:8000"


@whatif.command()
def run(
    scenario: Source = None,
    cluster: Live = None,
    trace: Trace = None,
    settings: Settings = None,
    policies: Annotated[list[str] | None, Option("--policy", help="Repeat it to compare presets.")] = None,
    vary: Annotated[list[str] | None, Option(metavar="KEY=A,B", help="Sweep a dotted key.")] = None,
    faults: Annotated[
        list[str] | None, Option("--fault", metavar="YAML", help="As in '{kind: flush, at_s: 60}'.")
    ] = None,
    seeds: Annotated[int, Option(help="More than one gives intervals.")] = 1,
    capacity: Annotated[
        bool, Option("--capacity", help="Search for the highest load within the SLO.")
    ] = False,
    name: Annotated[str, Option(help="To find it by later.")] = "",
    server: Workers = None,
    wait: Annotated[bool, Option(help="Else print its id at once; needs --server.")] = True,
    as_json: Json = False,
    csv: Csv = None,
    html: Html = None,
) -> None:
    """Run every combination of the values given: here, or on a server's workers."""
    from controlplane.cli.asking import ask
    from twin.io.text import parse_setting, parse_text

    require_writable("--csv", csv)
    require_writable("--html", html)
    if not (wait or server):
        raise InputError("--no-wait needs --server")
    varied: dict[str, Any] = {"policy": policies} if policies else {}
    for key, values in (parse_setting(each, "--vary", many=True) for each in vary or ()):
        varied[key] = varied.get(key, []) + values
    timeline = [parse_text(each, "--fault") for each in faults or ()]
    asked = {"name": name, "vary": varied, "faults": timeline, "seeds": seeds, "find_capacity": capacity}
    document = ask(scenario, cluster, trace, settings or [], server, asked, wait)
    if wait:
        present(document, as_json, csv, html)
    else:
        print_json(document if as_json else document["id"])


@whatif.command("list")
def list_simulations(server: Keeper = LOCAL) -> None:
    """Show the latest simulations on a server."""
    for each in call(server, "simulations")["items"]:
        print(each["id"], each["kind"], each["state"], f"{each['progress']:.0%}", each["name"], sep="\t")


@whatif.command()
def show(
    number: int, server: Keeper = LOCAL, as_json: Json = False, csv: Csv = None, html: Html = None
) -> None:
    """Wait for a server's simulation, and show it."""
    from controlplane.cli.asking import wait_for

    require_writable("--csv", csv)
    require_writable("--html", html)
    present(wait_for(server, number), as_json, csv, html)


@whatif.command()
def cancel(number: int, server: Keeper = LOCAL) -> None:
    """Stop a server's simulation. Its finished runs are kept."""
    print(call(server, f"simulations/{number}/cancel", b"")["state"])
