"""The form that adds a cluster. A real one needs only a name, since its agents find its hosts."""

from itertools import product
from typing import Any

from dash import Input, Output, State, callback, dcc, html, set_props

from controlplane.access.actors import Actor
from controlplane.clusters import services as clusters
from controlplane.manifests import adoption
from controlplane.replies import Json
from dashboard.actions import action, action_button, navigate
from dashboard.cluster.adoption import NO_MODEL, chosen_intent, model_fields
from dashboard.cluster.description import as_yaml
from dashboard.forms import dropdown, field, parse_whole_number, text_area, text_input
from dashboard.query import Query
from dashboard.widgets import card, heading, row
from twin import catalog
from twin.control.adoption import Intent
from twin.cost.memory import require_fit
from twin.errors import InputError, validated
from twin.io.text import parse_mapping
from twin.specs.definition import MAX_SIMULATED_AGENTS, ClusterDefinition
from twin.specs.policy import Policy

NO_PRESET = "none"
DEFAULT_SIMULATED_MODEL = "ds-27b"
KINDS = {"real": "Real: agents on its hosts report", "simulated": "Simulated: a twin agent runs it"}
NEXT_STEPS = {
    "real": "Next you install the agent on each host, and start it with a token. "
    "One click then adopts the hosts and engines that the agents find.",
    "simulated": "The cluster gets the smallest prefill and decode pools that hold the model. "
    f"If you choose no model, and the description names none, it simulates {DEFAULT_SIMULATED_MODEL}. "
    "Under twinpath up it starts by itself.",
}
DRAFT_TOOL_S = 20
"""The presets' agents never pause, which would keep a live cluster saturated."""
DEFAULT_WORKLOAD = "agent-32k"
DEFAULT_AGENTS = 100
POOL_SIZES = (1, 2, 4, 8, 16)
TENSOR_PARALLELISMS = (1, 2, 4, 8)
"""A simulated pool has the first of those numbers of nodes, and the first `tp`, that hold the model."""


def layout(actor: Actor, query: Query) -> list[Any]:
    actor.require("operator")
    load = row(
        field("Workload", dropdown("new-workload", list(catalog.entries("workloads")), DEFAULT_WORKLOAD)),
        field("Agents", text_input("new-agents", DEFAULT_AGENTS)),
    )
    presets = {NO_PRESET: "No preset"} | {name: name for name in catalog.entries("scenarios")}
    form = card(
        "New cluster",
        row(field("Name", text_input("new-name")), field("Kind", dropdown("new-kind", KINDS, "real"))),
        row(*model_fields("new", Intent())),
        html.Div(load, id="new-load", hidden=True),
        html.P(NEXT_STEPS["real"], id="new-next-steps"),
        row(action_button("Create", "create-cluster", primary=True)),
        html.H3("Optional: describe the pools yourself, in place of the model above"),
        row(
            field("Start from", dropdown("new-preset", presets, NO_PRESET)),
            html.Div(id="new-kept", className="row"),
        ),
        field(
            "Description, in YAML",
            text_area("new-yaml", rows=8),
            "Put the model and the pools under cluster:, and slo: or scaling: beside it.",
        ),
        dcc.Store(id="new-draft", data=""),
        className="narrow",
    )
    return [heading("Add a cluster"), form]


@callback(
    Output("new-load", "hidden"),
    Output("new-next-steps", "children"),
    Input("new-kind", "value"),
    prevent_initial_call=True,
)
def show_fields_of_kind(kind: str) -> tuple[bool, str]:
    return kind != "simulated", NEXT_STEPS[kind]


@callback(
    Input("new-preset", "value"),
    State("new-yaml", "value"),
    State("new-draft", "data"),
    prevent_initial_call=True,
)
def offer_preset(preset: str, text: str, last_draft: str) -> None:
    """Fill the form from the preset, but ask before that takes the place of anything typed."""
    if text.strip() in ("", last_draft.strip()):
        _fill_from(preset)
        return
    replace = action_button(f"Replace it with {preset}", "use-preset", preset)
    offer = [html.Small("What you typed is kept."), replace]
    set_props("new-kept", {"children": None if preset == NO_PRESET else offer})


@action("use-preset")
def use_preset(_actor: Actor, preset: str) -> None:
    _fill_from(preset)


def _fill_from(preset: str) -> None:
    draft = ""
    if preset != NO_PRESET:
        scenario = catalog.entry("scenarios", preset)
        draft = as_yaml({"cluster": scenario["cluster"]})
        set_props("new-model", {"value": NO_MODEL})
        set_props("new-workload", {"value": scenario["workload"]["preset"]})
        set_props("new-agents", {"value": str(scenario["workload"]["agents"])})
    set_props("new-yaml", {"value": draft})
    set_props("new-draft", {"data": draft})
    set_props("new-kept", {"children": None})


@action(
    "create-cluster",
    form={
        key: State(f"new-{key}", "value")
        for key in ("name", "kind", "model", "hardware", "workload", "agents", "yaml")
    },
)
def create_cluster(actor: Actor, _target: str, form: dict[str, str]) -> str:
    document = parse_mapping(form["yaml"].strip() or "{}", "the description")
    is_simulated = form["kind"] == "simulated"
    document |= {"name": form["name"].strip() or document.get("name", ""), "simulated": is_simulated}
    intent = chosen_intent(form["model"], form["hardware"])
    has_pools = bool(document.get("cluster") or document.get("preset"))
    if has_pools and intent.model:
        raise InputError(
            "the description names the model, so set Model to Choose later, or empty the description"
        )

    if is_simulated and not (document.get("workload") or document.get("preset")):
        agents = parse_whole_number("Agents", form["agents"], 1, MAX_SIMULATED_AGENTS)
        document["workload"] = {"preset": form["workload"], "agents": agents, "tool_s": DRAFT_TOOL_S}
    if has_pools:
        cluster = clusters.create(actor, validated(ClusterDefinition, document))
    elif is_simulated:
        cluster = clusters.create(actor, _with_smallest_pools(document, intent))
    else:
        cluster = adoption.create_awaiting_hosts(actor, validated(ClusterDefinition, document), intent)
    navigate(f"/clusters/{cluster.name}")
    if is_simulated and not has_pools:
        return f"The cluster {cluster.name} is created, with the model {_simulated_model(intent)}."
    return f"The cluster {cluster.name} is created."


def _simulated_model(intent: Intent) -> str:
    return intent.model or DEFAULT_SIMULATED_MODEL


def _with_smallest_pools(document: Json, intent: Intent) -> ClusterDefinition:
    """Return the definition with the smallest pools that hold its longest request, at the least `tp`."""
    model = _simulated_model(intent)
    refusals = []
    for nodes, tp in product(POOL_SIZES, TENSOR_PARALLELISMS):
        pool = {"nodes": nodes, "hardware": intent.hardware, "tp": tp}
        pools = {"cluster": {"model": model, "prefill": pool, "decode": pool}}
        try:
            definition = validated(ClusterDefinition, document | pools)
            require_fit(definition, Policy().switches())
        except InputError as error:
            refusals.append(error)
        else:
            return definition
    raise refusals[0]
