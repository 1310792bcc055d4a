"""The form that adds a cluster."""

from typing import Any

import yaml
from dash import Input, Output, State, callback

from controlplane.access.actors import Actor
from controlplane.clusters import services as clusters
from dashboard.actions import action, action_button, navigate
from dashboard.forms import dropdown, field, text_area, text_input
from dashboard.query import Query
from dashboard.widgets import card, heading, row
from twin import catalog
from twin.errors import validated
from twin.io.text import parse_mapping
from twin.specs.definition import ClusterDefinition
from twin.specs.workload import Slo

NO_PRESET = "none"
KINDS = {"real": "Real: agents on its hosts report", "simulated": "Simulated: a twin agent runs it"}
DRAFT_TOOL_S = 20
"""The presets' agents never pause, which would keep a live cluster saturated."""


def layout(actor: Actor, query: Query) -> list[Any]:
    actor.require("operator")
    presets = {NO_PRESET: "No preset: only monitor it"}
    presets |= {name: name for name in catalog.entries("scenarios")}
    choices = row(
        field("Name", text_input("new-name")),
        field("Kind", dropdown("new-kind", KINDS, "real")),
        field("Start from", dropdown("new-preset", presets, NO_PRESET)),
    )
    description = field(
        "Description, in YAML",
        text_area("new-yaml", draft_description("real", NO_PRESET), rows=16),
        "Declare the model and the pools to get predictions, plans and scaling advice. "
        "A preset shows how: h200-colocated for engines that both prefill and decode.",
    )
    create_button = row(action_button("Create", "create-cluster", primary=True))
    return [
        heading("Add a cluster"),
        card("New cluster", choices, description, create_button, className="narrow"),
    ]


@callback(
    Output("new-yaml", "value"),
    Input("new-kind", "value"),
    Input("new-preset", "value"),
    prevent_initial_call=True,
)
def draft_description(kind: str, preset: str) -> str:
    document = {} if preset == NO_PRESET else dict(catalog.entry("scenarios", preset))
    workload = document.pop("workload", None)
    if workload and kind == "simulated":
        document["workload"] = workload if "classes" in workload else {"tool_s": DRAFT_TOOL_S} | workload
    document.setdefault("slo", Slo().model_dump())
    return yaml.safe_dump(document, sort_keys=False, default_flow_style=None)


@action(
    "create-cluster",
    name=State("new-name", "value"),
    kind=State("new-kind", "value"),
    description=State("new-yaml", "value"),
)
def create_cluster(actor: Actor, _target: str, name: str, kind: str, description: str) -> str:
    document = parse_mapping(description.strip() or "{}", "the description")
    document |= {"name": name.strip(), "simulated": kind == "simulated"}
    cluster = clusters.create(actor, validated(ClusterDefinition, document))
    navigate(f"/clusters/{cluster.name}")
    return f"The cluster {cluster.name} is created."
