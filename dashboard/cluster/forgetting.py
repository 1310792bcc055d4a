"""The buttons that forget a node or an agent that is gone for good."""

import time
from collections import Counter
from typing import Any

from dash import State, dcc, html
from django.db import transaction

from controlplane.access.actors import Actor
from controlplane.clusters import membership
from controlplane.clusters import services as clusters
from controlplane.clusters.models import Cluster
from controlplane.errors import Conflict
from controlplane.scheduler import drains
from controlplane.telemetry import services as telemetry
from controlplane.telemetry.schemas import ClusterStatus
from controlplane.telemetry.state import load_sources
from dashboard.actions import action, action_button, navigate
from dashboard.cluster.header import CLUSTER_NAME, announce_change
from dashboard.tables import left_out_note, table
from dashboard.widgets import card, format_time

MAX_ROWS_SHOWN = 30


def silent_card(actor: Actor, cluster: Cluster, status: ClusterStatus) -> html.Section | None:
    """Return the card that lists the nodes and agents that have fallen silent, or None if none has."""
    may_forget = actor.may("operator")
    rows: list[list[Any]] = []
    nodes_per_source = Counter(node.source for node in status.nodes)
    kinds = dict(cluster.sources.values_list("name", "kind"))
    for name, source in sorted(load_sources(cluster).items()):
        # An agent with one node has that node's row, and is forgotten with it.
        if source.is_stale(time.time()) and nodes_per_source[name] != 1:
            button = _forget_agent_button(name) if may_forget else ""
            rows.append([name, f"{kinds.get(name, '')} agent", format_time(source.at), button])
    for node in status.nodes:
        if node.stale:
            link = dcc.Link(node.name, href=f"/clusters/{cluster.name}/nodes/{node.name}")
            button = forget_node_button(node.name) if may_forget else ""
            rows.append([link, "node", format_time(node.at), button])
    if not rows:
        return None
    return card(
        "Silent",
        table(["Name", "Kind", "Last report (UTC)", ""], rows[:MAX_ROWS_SHOWN]),
        left_out_note(len(rows), MAX_ROWS_SHOWN),
        note="Each counts as lost for a day, unless it is forgotten.",
    )


def _forget_agent_button(name: str) -> html.Button:
    question = f"Forget the agent {name}, with the nodes and instances that it reported? Its history stays."
    return action_button(f"Forget {name}", "forget-agent", name, confirm=question)


def forget_node_button(name: str) -> html.Button:
    question = f"Forget {name}? Its history stays, and it comes back if it reports again."
    return action_button(f"Forget {name}", "forget-node", name, confirm=question)


def remove_node_button(name: str) -> html.Button:
    question = f"Remove {name}, and the instances that run on it, from the cluster's description?"
    return action_button("Remove from the description", "remove-node", name, confirm=question)


@action("forget-agent", cluster_name=CLUSTER_NAME)
def forget_agent(actor: Actor, source_name: str, cluster_name: str) -> str:
    source = load_sources(clusters.get(actor, cluster_name)).get(source_name)
    if source and not source.is_stale(time.time()):
        raise Conflict(f"the agent {source_name} is reporting again; stop it first")
    telemetry.forget_source(actor, cluster_name, source_name)
    announce_change()
    return f"The agent {source_name} is forgotten."


@action("forget-node", cluster_name=CLUSTER_NAME, node_page=State("node", "value", allow_optional=True))
def forget_node(actor: Actor, node_name: str, cluster_name: str, node_page: str | None) -> str:
    with transaction.atomic():
        cluster = clusters.lock(actor, cluster_name)
        is_declared = cluster.nodes.filter(name=node_name).exists()
        if not is_declared and node_name in cluster.drained:  # Nothing else would be left of the node.
            drains.set_node_drained(actor, cluster_name, node_name, drained=False)
        telemetry.forget_node(actor, cluster_name, node_name)
    if node_page and not is_declared:
        navigate(f"/clusters/{cluster_name}/topology")
    else:
        announce_change()
    if is_declared and cluster.simulated:
        return f"{node_name} is forgotten, but is still in the description. The Topology tab edits that."
    if is_declared:
        return (
            f"{node_name} is forgotten, but is still in the description. Its page can remove it from there."
        )
    return f"{node_name} is forgotten."


@action("remove-node", cluster_name=CLUSTER_NAME)
def remove_node(actor: Actor, node_name: str, cluster_name: str) -> str:
    membership.remove_host(actor, cluster_name, node_name)
    navigate(f"/clusters/{cluster_name}/topology")
    return f"{node_name} is removed from the description."
