"""The form that creates a cluster from one row of a result."""

from typing import Any

from dash import State, dcc, html, set_props

from controlplane.access.actors import Actor
from controlplane.whatif import choices, uploads
from controlplane.whatif.schemas import NewCluster
from dashboard.actions import action, action_button
from dashboard.forms import dropdown, field, text_input
from dashboard.pages.new_cluster import KINDS
from dashboard.query import Query, whole_number
from dashboard.starting_point.summary import summary
from dashboard.widgets import bullets, card, heading, row, stack
from twin.errors import labelled, validated


def layout(actor: Actor, query: Query, number: str, position: str) -> list[Any]:
    actor.require("operator")
    choice = choices.get(actor, int(number), int(position))
    trace = uploads.describe(choice.trace) if choice.trace else None
    form = row(
        field("Name", text_input("chosen-name")),
        field("Kind", dropdown("chosen-kind", KINDS, "real")),
        action_button("Create", "create-chosen-cluster", f"{number} {position}", primary=True),
    )
    return [
        heading("Create a cluster", dcc.Link(f"Back to #{number}", href=f"/runs/{number}")),
        card(
            choice.label or f"The run of #{number}",
            html.Div(summary(choice.scenario, trace, load=1, with_layout=True), id="summary"),
            stack(form, id="chosen-form"),
            note="This adds the cluster to Twinpath's fleet. It starts no engines.",
            className="narrow",
        ),
    ]


@action("create-chosen-cluster", name=State("chosen-name", "value"), kind=State("chosen-kind", "value"))
def create(actor: Actor, target: str, name: str, kind: str) -> None:
    """Create the cluster, and put what the user must know of it in place of the form."""
    number, position = map(whole_number, target.split())
    with labelled({"name": "Name"}):
        new = validated(NewCluster, {"name": name.strip(), "simulated": kind == "simulated"})
    created = choices.create_cluster(actor, number, position, new)
    link = dcc.Link(f"Open {created.name}", href=f"/clusters/{created.name}", className="button primary")
    outcome = [html.H2(f"The cluster {created.name} is created."), bullets(created.notes), row(link)]
    set_props("chosen-form", {"children": outcome})
