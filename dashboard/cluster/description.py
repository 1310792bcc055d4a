"""The card in which a cluster's description is read and edited."""

from typing import Any

import yaml
from dash import State, callback, dcc, html, set_props

from controlplane.access.actors import Actor
from controlplane.clusters import services as clusters
from controlplane.clusters.models import Cluster
from controlplane.errors import Stale
from controlplane.manifests import descriptions
from controlplane.replies import Json
from dashboard import context
from dashboard.actions import action, action_button, navigate, reload_page
from dashboard.cluster.header import CLUSTER_FACTS, announce_change
from dashboard.cluster.live_regions import unless_deleted
from dashboard.forms import field, text_area
from dashboard.opened import OPENED_CLUSTER, OpenedCluster
from dashboard.widgets import capitalised, card, row
from twin.errors import validated
from twin.io.text import parse_mapping
from twin.specs.definition import ClusterDefinition

YAML_WIDTH = 100
EDITOR = {
    "text": State("description", "value", allow_optional=True),
    "seen": State("seen-description", "data", allow_optional=True),
}
"""The editor holds this text, which began as the description `seen`. Both are None on a page without it."""
HINT = (
    "A key that is left out has its default. Leave out nodes and instances to have them generated from "
    "the pools. Saving keeps what others have changed meanwhile."
)


class _WithoutAliases(yaml.SafeDumper):
    """A value that stands twice is written twice, so that editing one place changes only that."""

    def ignore_aliases(self, data: Any) -> bool:
        return True


def as_yaml(description: Json) -> str:
    return yaml.dump(
        description, Dumper=_WithoutAliases, sort_keys=False, default_flow_style=None, width=YAML_WIDTH
    )


def description_card(actor: Actor, cluster: Cluster) -> html.Section:
    description = descriptions.of_cluster(cluster)
    outdated = html.Div(id="description-outdated", className="row")
    if not actor.may("operator"):
        return card("Description", html.Pre(as_yaml(description), id="description-text"), outdated)
    editor = field("YAML", text_area("description", as_yaml(description), rows=18), HINT)
    question = f"Delete the cluster {cluster.name}, with its history and its tokens?"
    buttons = row(
        action_button("Save", "save-cluster", primary=True),
        action_button("Delete the cluster", "delete-cluster", confirm=question),
    )
    return card("Description", outdated, editor, _seen_store(description), buttons)


def _seen_store(description: Json) -> dcc.Store:
    # It is kept as text, because a browser reorders some keys of an object and rounds large numbers.
    return dcc.Store(id="seen-description", data=as_yaml(description))


@callback(
    CLUSTER_FACTS,
    OPENED_CLUSTER,
    EDITOR["seen"],
    State("description-outdated", "id", allow_optional=True),
    prevent_initial_call=True,
)
def follow_changes(
    facts: dict[str, Any], opened: OpenedCluster, seen: str | None, note_id: str | None
) -> None:
    """Show a viewer the new description. An editor is only told of it, since typing may be under way."""
    if note_id is None or facts["id"] != opened["id"]:
        return
    actor = context.actor.get()
    with unless_deleted():
        current = as_yaml(descriptions.of_cluster(clusters.get(actor, opened["name"])))
    if seen is None:
        set_props("description-text", {"children": current})
    else:
        set_props(note_id, {"children": _outdated_note() if current != seen else None})


def _outdated_note() -> list[Any]:
    question = "Show the latest description, in place of the text in the editor?"
    return [
        html.Small("The description has changed since it was put in this editor.", className="warning"),
        action_button("Show the latest", "reload-description", confirm=question),
    ]


def _fill_editor(seen: Json, shown: Json) -> None:
    set_props("seen-description", {"data": as_yaml(seen)})
    set_props("description", {"value": as_yaml(shown)})
    set_props("description-outdated", {"children": None})


def show_latest_unless_edited(cluster: Cluster, editor: dict[str, str | None]) -> None:
    """Bring the page's editor up to date after a button has changed the cluster. Typed text is left alone."""
    if editor["seen"] is not None and editor["text"] == editor["seen"]:
        latest = descriptions.of_cluster(cluster)
        _fill_editor(latest, latest)


@action("reload-description", opened=OPENED_CLUSTER)
def show_latest(actor: Actor, _target: str, opened: OpenedCluster) -> None:
    latest = descriptions.of_cluster(clusters.get(actor, opened["name"]))
    _fill_editor(latest, latest)


@action("save-cluster", opened=OPENED_CLUSTER, editor=EDITOR)
def save_cluster(actor: Actor, _target: str, opened: OpenedCluster, editor: dict[str, str]) -> str:
    edited = validated(ClusterDefinition, parse_mapping(editor["text"], "the description"))
    seen = parse_mapping(editor["seen"], "the description")
    try:
        saved = descriptions.save(actor, opened["name"], opened["id"], seen, edited)
    except descriptions.EditsClash as clash:
        _fill_editor(clash.current, clash.merged)
        raise Stale(
            f"{clash}. The editor now has their other changes, and all of yours. Save again to keep yours."
        ) from None
    show_latest(actor, "", opened)
    if edited.simulated == seen.get("simulated", False):
        announce_change()
    else:
        reload_page()  # A simulated cluster's page has other cards.
    if not saved.is_changed:
        return "Nothing has changed, so nothing is saved."
    sentences = ["The description is saved."]
    if saved.has_merged:
        sentences.append("What someone else changed meanwhile is kept.")
    if saved.ended_drains:
        sentences.append(f"{capitalised(saved.ended_drains)}.")
    return " ".join(sentences)


@action("delete-cluster", opened=OPENED_CLUSTER)
def delete_cluster(actor: Actor, _target: str, opened: OpenedCluster) -> str:
    clusters.delete(actor, opened["name"])
    navigate("/")
    return f"The cluster {opened['name']} is deleted."
