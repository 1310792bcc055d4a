"""The card that lists a cluster's pods, with whatever has been assumed of them or keeps them from serving."""

import time
from typing import Any

from dash import html

from controlplane.pods.schemas import PodsOfCluster
from dashboard.tables import Column, left_out_note, table
from dashboard.widgets import bullets, card, indicator
from twin.specs.pods import PodInstance
from twin.units import UNKNOWN, listed, seconds

MAX_PODS_SHOWN = 30
MAX_NODES_SHOWN = 3
OLD_AFTER_S = 20
COLUMNS: list[Column] = ["Pod", "Role", "Nodes", "Address", "State"]


def pods_card(pods: PodsOfCluster) -> html.Section | None:
    """Return the card, or None for a cluster whose pods no agent has watched."""
    if pods.at is None:
        return None
    parts: list[Any] = []
    age_s = time.time() - pods.at
    if age_s > OLD_AFTER_S:
        parts.append(
            html.P(indicator(f"No agent has reported the pods for {seconds(round(age_s, -1))}.", "bad"))
        )
    if pods.problem:
        parts.append(html.P(indicator(f"The cluster does not follow its pods: {pods.problem}.", "bad")))
    shown = sorted(pods.items, key=lambda pod: pod.state == "ready")[:MAX_PODS_SHOWN]
    parts.append(table(COLUMNS, [_row(pod) for pod in shown], "No pod that can serve matches the selector."))
    parts.append(left_out_note(len(pods.items), MAX_PODS_SHOWN))
    if pods.notes:
        parts.append(bullets(pods.notes))
    return card("Pods", *parts, note="A ready pod joins its pool, and a terminating one gets no new request.")


def _row(pod: PodInstance) -> list[Any]:
    state = pod.detail.removeprefix("is ") or pod.state
    return [
        pod.name,
        pod.role,
        listed(pod.nodes, most=MAX_NODES_SHOWN) if pod.nodes else UNKNOWN,
        (pod.url or UNKNOWN).removeprefix("http://"),
        indicator(state, "good" if pod.state == "ready" else "bad"),
    ]
