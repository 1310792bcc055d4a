"""Adding a cluster, from a preset or from nothing."""

from typing import Any

import yaml
from dash import Input, Output, State, callback

from controlplane.access.actors import Actor
from controlplane.clusters import services as clusters
from dashboard.actions import action, button, go
from dashboard.context import Query
from dashboard.widgets import card, choice, field, heading, lines, row, text
from twin import catalog
from twin.errors import validated
from twin.io.text import parse_mapping
from twin.specs.definition import ClusterDefinition
from twin.specs.workload import Slo

NOTHING = "nothing"
KINDS = {"real": "Real: agents on its hosts report", "simulated": "Simulated: the twin plays it"}


def layout(actor: Actor, query: Query) -> list[Any]:
    actor.require("operator")
    presets = {NOTHING: "Nothing: only watch it"} | {name: name for name in catalog.entries("scenarios")}
    return [
        heading("Add a cluster"),
        card(
            "Its description",
            row(
                field("Name", text("new-name")),
                field("Kind", choice("new-kind", KINDS, "real")),
                field("Start from", choice("new-preset", presets, NOTHING)),
            ),
            field(
                "YAML",
                lines("new-yaml", draft("real", NOTHING), rows=16),
                "With a model and its sides, it gets a twin, plans and advice.",
            ),
            row(button("Create", "create-cluster", primary=True)),
            className="narrow",
        ),
    ]


@callback(
    Output("new-yaml", "value"),
    Input("new-kind", "value"),
    Input("new-preset", "value"),
    prevent_initial_call=True,
)
def draft(kind: str, preset: str) -> str:
    parts = {} if preset == NOTHING else dict(catalog.entry("scenarios", preset))
    if (workload := parts.pop("workload", None)) and kind == "simulated":
        parts["workload"] = workload | {"tool_s": 20}
    return yaml.safe_dump(parts | {"slo": Slo().model_dump()}, sort_keys=False, default_flow_style=None)


@action("create-cluster", *(State(f"new-{key}", "value") for key in ("name", "kind", "yaml")))
def create(actor: Actor, _: str, name: str, kind: str, typed: str) -> str:
    document = parse_mapping(typed.strip() or "{}", "the description") | {
        "name": name.strip(),
        "simulated": kind == "simulated",
    }
    cluster = clusters.create(actor, validated(ClusterDefinition, document))
    go(f"/clusters/{cluster.name}")
    return f"{cluster.name} is created."
