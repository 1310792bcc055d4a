"""What a what-if or a plan starts from: a live cluster or a preset, perhaps a trace, and changes."""

from base64 import b64decode
from typing import Any

from dash import ClientsideFunction, Input, Output, State, callback, clientside_callback, dcc, html

from controlplane.access.actors import Actor
from controlplane.clusters import services as clusters
from controlplane.whatif import services as simulations
from controlplane.whatif import uploads
from dashboard import context
from dashboard.actions import go
from dashboard.context import Query, first
from dashboard.widgets import choice, field, filled, grid, lines, text
from twin import catalog
from twin.errors import InputError, validated
from twin.io.text import parse_setting
from twin.specs.simulation_request import SimulationRequest

STATES = [
    State("run-name", "value"),
    State("source", "value"),
    State("trace", "data"),
    State("settings", "value"),
]
NO_TRACE = "Drop a trace here, or choose one"


def fields(actor: Actor, query: Query) -> list[Any]:
    live = clusters.every(actor).exclude(serving=None).values_list("name", flat=True)
    sources = {f"cluster {name}": f"{name}, as it is now" for name in live}
    sources |= {f"scenario {name}": f"the preset {name}" for name in catalog.entries("scenarios")}
    asked = f"cluster {first(query, 'cluster')}"
    return [
        grid(
            field(
                "Start from", choice("source", sources, asked if asked in sources else next(iter(sources)))
            ),
            field("Name", text("run-name", placeholder="optional")),
        ),
        field(
            "Trace",
            dcc.Upload(html.Button(NO_TRACE, id="trace-note"), id="upload"),
            "Optional. It replaces the workload. Up to 5 MB, plain or gzipped.",
        ),
        dcc.Store(id="picked"),
        dcc.Store(id="trace"),
        field(
            "Change", lines("settings", rows=2, placeholder="cluster.decode.nodes=4"), "One KEY=VALUE a line."
        ),
    ]


def start(
    actor: Actor, asked: dict[str, Any], name: str, source: str, trace: dict[str, Any] | None, settings: str
) -> None:
    kind, origin = source.split()
    if trace and "id" not in trace:
        raise InputError(f"the trace was not taken ({trace['error']}); choose another")
    varied = ", by " + " and ".join(asked["vary"]) if asked.get("vary") else ""
    label = name or (" on ".join([trace["name"], origin] if trace else [origin]) + varied)[:200]
    parts = {
        "name": label,
        kind: origin,
        "trace": trace and trace["id"],
        "set": dict(parse_setting(line, "Change") for line in filled(settings)),
    }
    go(f"/runs/{simulations.start(actor, validated(SimulationRequest, parts | asked))['id']}")


clientside_callback(
    ClientsideFunction("twinpath", "picked"),
    Output("picked", "data"),
    Input("upload", "contents"),
    State("upload", "filename"),
    prevent_initial_call=True,
)


@callback(
    Output("trace", "data"),
    Output("trace-note", "children"),
    Input("picked", "data"),
    prevent_initial_call=True,
)
def upload(picked: dict[str, str]) -> tuple[dict[str, Any], str]:
    try:
        if "base64" not in picked:
            raise InputError(f"{picked['name']} is over 5 MB; gzip it, or use `twinpath whatif run`")
        trace = uploads.store(context.actor.get(), picked["name"], b64decode(picked["base64"]))
    except InputError as error:
        return {"error": str(error)}, f"Refused: {error}"
    return simulations.describe_trace(trace), f"{trace.name}: {trace.requests:,} requests"
