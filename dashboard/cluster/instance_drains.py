"""The card that drains a node's instances one at a time, and shows how far each drain has come."""

from typing import Any

from dash import html

from controlplane.access.actors import Actor
from controlplane.scheduler import drains
from controlplane.scheduler.schemas import InstanceDrain
from controlplane.telemetry.schemas import ClusterStatus
from dashboard.actions import action, action_button
from dashboard.cluster.header import CLUSTER_NAME, announce_change
from dashboard.tables import Column, NumericColumn, table
from dashboard.widgets import card, indicator
from twin.units import number

COLUMNS: list[Column] = ["Instance", NumericColumn("Requests from gateways"), "State", ""]


def instance_drains_card(
    actor: Actor, cluster_name: str, node_name: str, status: ClusterStatus
) -> html.Section:
    rows = [
        _row(actor, drain, _silence(status, node_name, drain.instance))
        for drain in drains.of_instances_on(actor, cluster_name, node_name)
    ]
    return card(
        "Instances",
        table(COLUMNS, rows, "No instance is declared on this node."),
        note="A drained instance finishes its requests, and gets no new ones.",
    )


def _silence(status: ClusterStatus, node_name: str, instance_name: str) -> html.Span | None:
    """Return the state of an instance that is not known to answer, or None if it answers."""
    state = next((each.state for each in status.instances if each.name == instance_name), None)
    if state == "ready":
        return None
    if not any(node.name == node_name and not node.stale for node in status.nodes):
        return indicator("not drained, but its node is not reporting", "unknown")
    if state is None:
        return indicator("not drained, but no agent reports it", "unknown")
    return indicator("not answering" if state == "stale" else state, "bad")


def _row(actor: Actor, drain: InstanceDrain, silence: html.Span | None) -> list[Any]:
    button = _button(drain) if actor.may("operator") else ""
    return [drain.instance, number(drain.requests), _state(drain, silence), button]


def _state(drain: InstanceDrain, silence: html.Span | None) -> html.Span:
    if drain.finished:
        return indicator("drained, and safe to stop", "bad")
    if drain.drained and not drain.obeyed:
        return indicator(f"drained, but {drain.note}", "bad")
    if drain.drained:
        return indicator("draining" if drain.requests else "drained", "bad")
    if drain.drained_nodes:
        return indicator(f"drained with {', '.join(drain.drained_nodes)}", "bad")
    return indicator("in service", "good") if silence is None else silence


def _button(drain: InstanceDrain) -> html.Button:
    name = drain.instance
    if drain.drained:
        return action_button(f"Return {name} to service", "return-instance", name)
    question = f"Drain {name}? It will finish its requests, and get no new ones."
    return action_button(f"Drain {name}", "drain-instance", name, confirm=question)


@action("drain-instance", cluster_name=CLUSTER_NAME)
def drain_instance(actor: Actor, instance_name: str, cluster_name: str) -> str:
    result = drains.set_instance_drained(actor, cluster_name, instance_name, drained=True)
    announce_change()
    return f"{instance_name} is drained: {result.note}."


@action("return-instance", cluster_name=CLUSTER_NAME)
def return_instance(actor: Actor, instance_name: str, cluster_name: str) -> str:
    result = drains.set_instance_drained(actor, cluster_name, instance_name, drained=False)
    announce_change()
    if result.drained_nodes:
        return f"{instance_name} stays out of service while {', '.join(result.drained_nodes)} is drained."
    return f"{instance_name} is back in service."
