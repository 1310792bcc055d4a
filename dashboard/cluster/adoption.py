"""The panel that lists the hosts that agents have found, with the button that adopts them."""

from collections.abc import Sequence
from typing import Any

from dash import Input, Output, State, callback, dcc, html

from controlplane.access.actors import Actor
from controlplane.clusters import rows
from controlplane.clusters import services as clusters
from controlplane.clusters.models import Cluster
from controlplane.errors import Conflict
from controlplane.manifests import adoption
from controlplane.telemetry.services import status_of
from dashboard import context
from dashboard.actions import action, action_button
from dashboard.cluster.description import EDITOR, show_latest_unless_edited
from dashboard.cluster.header import CLUSTER_NAME, PAGE_CHANGED, announce_change
from dashboard.cluster.live_regions import unless_deleted
from dashboard.forms import dropdown, field
from dashboard.widgets import row, stack
from twin import catalog
from twin.control.adoption import Findings, Intent
from twin.units import listed

REFRESH_MS = 3000
MAX_NAMES_SHOWN = 8
NO_MODEL = "none"


def model_fields(prefix: str, intent: Intent) -> list[html.Div]:
    """Return the fields for a model and its hardware, whose ids are `PREFIX-model` and `PREFIX-hardware`."""
    models = {NO_MODEL: "Choose later"} | {name: name for name in catalog.entries("models")}
    return [
        field("Model", dropdown(f"{prefix}-model", models, intent.model or NO_MODEL)),
        field("Hardware", dropdown(f"{prefix}-hardware", list(catalog.entries("nodes")), intent.hardware)),
    ]


def chosen_intent(model: str, hardware: str) -> Intent:
    return adoption.named_intent(None if model == NO_MODEL else model, hardware)


def adoption_panel(cluster: Cluster) -> html.Div:
    """Return the panel for an operator of a real cluster. It keeps itself up to date."""
    summary, has_no_controls, has_no_choices = _panel_state(cluster)
    choices = html.Div(
        row(*model_fields("adopt", rows.intent(cluster))), id="adopt-choices", hidden=has_no_choices
    )
    button = row(action_button("Adopt", "adopt", primary=True))
    return stack(
        html.P(summary, id="found"),
        stack(choices, button, id="adopt-controls", hidden=has_no_controls),
        dcc.Interval(id="adoption-clock", interval=REFRESH_MS),
    )


@callback(
    Output("found", "children"),
    Output("adopt-controls", "hidden"),
    Output("adopt-choices", "hidden"),
    Input("adoption-clock", "n_intervals"),
    PAGE_CHANGED,
    CLUSTER_NAME,
    prevent_initial_call=True,
)
def refresh(_ticks: int, _changed_at: float, cluster_name: str) -> tuple[str, bool, bool]:
    with unless_deleted():
        return _panel_state(clusters.get(context.actor.get(), cluster_name))


def _panel_state(cluster: Cluster) -> tuple[str, bool, bool]:
    """Return the panel's text, whether to hide all of its controls, and whether to hide the model's."""
    definition = rows.definition(cluster)
    status = status_of(cluster)
    found = adoption.findings_of(cluster, definition, status)
    is_described = rows.intent(cluster).cluster is not None
    if definition.follows_pods:
        return "The nodes and instances follow the cluster's pods, so there is nothing to adopt.", True, True
    if found.hosts or found.engines:
        return _summary(found), False, is_described
    if adoption.lacks_only_pools(definition):
        text = "The hosts are declared, but the model and the pools are not. Predictions and plans need them."
        return text, False, is_described
    if any(not node.stale for node in status.nodes):
        return "Every host that reports is declared.", True, is_described
    return "No host is reporting. One appears here a few seconds after its agent starts.", True, is_described


def _summary(found: Findings) -> str:
    text = f"The agents have found {_things(found)}, which the description lacks."
    if found.placeholders:
        text += f" Adopting takes out its generated {_names('node', found.placeholders)}."
    return text


def _things(found: Findings) -> str:
    names_by_noun = {
        "host": [host.name for host in found.hosts],
        "engine": [engine.name for engine in found.engines],
    }
    return " and ".join(f"the {_names(noun, names)}" for noun, names in names_by_noun.items() if names)


def _names(noun: str, names: Sequence[str]) -> str:
    """Return a phrase such as `hosts a, b and 3 others`."""
    return f"{noun if len(names) == 1 else noun + 's'} {listed(names, most=MAX_NAMES_SHOWN)}"


@action(
    "adopt",
    cluster_name=CLUSTER_NAME,
    model=State("adopt-model", "value"),
    hardware=State("adopt-hardware", "value"),
    editor=EDITOR,
)
def adopt(
    actor: Actor, _target: str, cluster_name: str, model: str, hardware: str, editor: dict[str, Any]
) -> str:
    adopted = adoption.adopt(actor, cluster_name, chosen_intent(model, hardware))
    show_latest_unless_edited(clusters.get(actor, cluster_name), editor)
    announce_change()
    things = _things(adopted.found)
    if adopted.why_no_pools is None:
        return (
            f"The description now has {things or 'the model and the pools'}. "
            "No engine reports its tensor parallelism, so check tp there."
        )
    if not things:
        raise Conflict(f"the pools cannot be declared: {adopted.why_no_pools}")
    return f"The description now has {things}. It has no pools yet: {adopted.why_no_pools}."
