"""One what-if or plan, under way or finished; and several what-ifs side by side."""

from typing import Any

from dash import Input, Output, State, callback, dcc, html, set_props

from controlplane.access.actors import Actor
from controlplane.whatif import services as simulations
from dashboard import context
from dashboard.actions import action, button, go, reload
from dashboard.context import Query
from dashboard.plots import graph, styled
from dashboard.run_list import MOST_COMPARED, TONES
from dashboard.widgets import bullets, card, empty, grid, heading, moment, number_in, state, table
from twin.errors import InputError
from twin.reporting.charts import figures
from twin.reporting.exports import MEDIA_TYPES, export
from twin.reporting.whatif_tables import Json, row_label, summary


def layout(actor: Actor, query: Query, number: str) -> list[Any]:
    document, operator = simulations.document(actor, int(number)), actor.may("operator")
    title, lead = (
        document["name"] or f"Run {number}",
        f"#{number}, by {document['author']} at {moment(document['created_at'])}",
    )
    if "input" not in document:
        progress = html.Div(_progress(document), id="progress", className="stack")
        return [
            heading(title, *[button("Cancel", "cancel-run", number)] * operator, lead=lead),
            html.Data(id="run", value=number),
            dcc.Interval(id="run-clock", interval=700),
            card("Under way", progress, basis="simulated", note="it goes on if you leave this page"),
        ]
    downloads = [button(kind.upper(), "download", f"{number} {kind}") for kind in MEDIA_TYPES]
    delete = [button("Delete", "delete-run", number, confirm="Delete this run?")] * operator
    ended = state(document["state"], TONES.get(document["state"], "unknown"))
    return [
        heading(title, ended, html.Small("Download"), *downloads, *delete, lead=lead),
        dcc.Download(id="download"),
        *_results(document),
    ]


def comparison(actor: Actor, query: Query) -> list[Any]:
    documents = [
        simulations.document(actor, round(number_in("id", each, 1, 1e15)))
        for each in query.get("id", [])[:MOST_COMPARED]
    ]
    if not documents or any(not each.get("rows") for each in documents):
        raise InputError("only what-ifs that have ended can be compared")

    def renamed(part: str) -> list[Json]:
        return [
            each
            | {"settings": {"run": f"#{one['id']} " + (row_label(each) if each["settings"] else one["name"])}}
            for one in documents
            for each in one[part]
        ]

    together = {
        "rows": renamed("rows"),
        "runs": renamed("runs"),
        "errors": [],
        "assumptions": [],
        "input": {"scenario": {}},
    }
    links = [dcc.Link(f"#{each['id']} {each['name']}", href=f"/runs/{each['id']}") for each in documents]
    return [heading("Side by side", *links), *_results(together)]


def _results(document: Json) -> list[Any]:
    (headings, *lines), notes = summary(document)
    if not (document.get("answer") or any(each["figures"] for each in document["rows"])):
        return [empty("No result", bullets(notes))]
    planned = bool(document.get("answer"))
    if not planned and len(lines) < min(7, len(headings)):
        headings, *lines = (list(column) for column in zip(headings, *lines, strict=True))
    drawn = table(
        ["" if each == "simulated" else each for each in headings],
        lines,
        "No layout.",
        [1, 5, 6, 7, 8] if planned else range(1, len(headings)),
    )
    charts = [card(title, graph(styled(figure), 280)) for title, figure in figures(document)]
    lead = html.Div(html.H2(notes.pop(0)), className="verdict") if planned else None
    return [
        lead,
        card("Layouts that were confirmed" if planned else "Figures", drawn, basis="simulated", id="figures"),
        grid(*charts, card("Notes", bullets(notes[:60]))),
    ]


def _progress(document: Json) -> list[Any]:
    counts = document["run_counts"]
    words = (
        f"{document['progress']:.0%}: {counts['done']} of {sum(counts.values())} runs done, "
        f"{counts['running']} running."
    )
    return [
        html.Progress(value=str(document["progress"]), max="1"),
        html.P("Waiting for a worker." if document["state"] == "queued" else words),
    ]


@callback(
    Output("progress", "children"),
    Input("run-clock", "n_intervals"),
    State("run", "value"),
    prevent_initial_call=True,
)
def poll(_: int, number: str) -> list[Any]:
    found = simulations.summary(simulations.get(context.actor.get(), int(number)))
    if found["state"] not in ("queued", "running"):
        set_props("run-clock", {"disabled": True})
        reload()
    return _progress(found)


@action("download")
def download(actor: Actor, on: str) -> None:
    number, kind = on.split()
    content = export(simulations.document(actor, int(number)), kind)
    set_props(
        "download",
        {
            "data": {
                "content": content,
                "filename": f"simulation-{int(number)}.{kind}",
                "type": MEDIA_TYPES[kind],
            }
        },
    )


@action("cancel-run")
def cancel(actor: Actor, number: str) -> str:
    simulations.cancel(actor, int(number))
    return "Cancelled. Runs that had finished are kept."


@action("delete-run")
def delete(actor: Actor, number: str) -> str:
    simulations.delete(actor, int(number))
    go("/whatif")
    return "Deleted."
