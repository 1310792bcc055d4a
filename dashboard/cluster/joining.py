"""How an agent joins a cluster."""

from secrets import token_hex
from typing import Any

from dash import html, set_props

from controlplane.access.actors import Actor
from controlplane.clusters import services as clusters
from controlplane.clusters.models import Cluster
from controlplane.tokens import services as tokens
from dashboard import context
from dashboard.actions import action, button
from dashboard.widgets import card, command, row


def agent_command(name: str, token: str = "...", simulated: bool = False) -> str:
    where = f"--server {context.origin.get()} --cluster {name}"
    rest = f"twin {where}" if simulated else f"run {where} --role prefill"
    return f"TWINPATH_TOKEN={token} twinpath-agent {rest}"


def layout(actor: Actor, cluster: Cluster) -> html.Section:
    how = (
        "Run this anywhere, and leave it running."
        if cluster.simulated
        else "Run this on each GPU host, with its role, and add --engine URL for each engine on it."
    )
    parts: list[Any] = [command(agent_command(cluster.name, simulated=cluster.simulated))]
    if actor.may("admin"):
        parts.append(row(button("Fill in a new token", "agent-token", cluster.name, primary=True)))
    else:
        parts.insert(
            0, command(f"twinpath token create {cluster.name} --role agent --cluster {cluster.name}")
        )
    return card("Connect an agent", html.Div(parts, id="joining", className="stack"), note=how)


@action("agent-token")
def make_token(actor: Actor, name: str) -> str:
    cluster = clusters.get(actor, name)
    secret = tokens.create(actor, f"{name[:50]}-{token_hex(3)}", "agent", cluster)
    set_props("joining", {"children": [command(agent_command(name, secret, cluster.simulated))]})
    return "The token is shown this once."
