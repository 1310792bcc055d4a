"""The card that shows how to connect an agent to a cluster."""

from secrets import token_hex
from typing import Any

from dash import ALL, Output, State, callback, html, set_props

from controlplane.access.actors import Actor
from controlplane.clusters import services as clusters
from controlplane.clusters.models import Cluster
from controlplane.telemetry.declared import declaration
from controlplane.telemetry.services import live_followers
from controlplane.tokens import services as tokens
from dashboard import context
from dashboard.actions import action, action_button
from dashboard.cluster.adoption import adoption_panel
from dashboard.cluster.header import CLUSTER_FACTS
from dashboard.widgets import card, copyable, row, stack

TOKEN_PREFIX_CHARS = 50
"""A token is named after its cluster, with room left for a random suffix."""
INSTALL_AGENT = """\
UV_PROJECT_ENVIRONMENT=/opt/twinpath uv sync --frozen --no-managed-python --only-group agent
uv pip install --python /opt/twinpath --no-deps .
ln -sf /opt/twinpath/bin/twinpath-agent /usr/local/bin/"""
"""The README has the same commands, and the systemd unit runs what they install."""


def agent_command(cluster_name: str, token: str = "...", cluster: Cluster | None = None) -> str:
    destination = f"--server {context.origin.get()} --cluster {cluster_name}"
    if cluster and cluster.simulated:
        return f"TWINPATH_TOKEN={token} twinpath-agent twin {destination}"
    needs_role = cluster and "prefill" in declaration(cluster).roles and not cluster.follows_pods()
    role = " --role prefill" if needs_role else ""
    return f"TWINPATH_TOKEN={token} twinpath-agent run {destination}{role}"


def needs_setup(cluster: Cluster) -> bool:
    """Say whether no agent has connected yet, or the cluster was made to adopt hosts and has none."""
    awaits_hosts = cluster.intended is not None and not cluster.nodes.exists()
    return awaits_hosts or not cluster.sources.exists()


def agent_setup_card(actor: Actor, cluster: Cluster, with_adoption: bool = True) -> html.Section:
    if cluster.simulated:
        return _twin_card(actor, cluster)
    steps = [
        _step(
            "Install the agent on each GPU host",
            html.Small(
                "Run this as root in a clone of Twinpath, with uv and Python 3.11 or later. It gives the "
                "agent an environment of its own. The clone's deploy folder has a systemd unit, "
                "and a Helm chart for Kubernetes."
            ),
            copyable(INSTALL_AGENT),
        ),
        _step(
            "Start it with a token",
            html.Small(
                "One token serves every host. Add --engine URL for each engine, and --role prefill or "
                "--role decode unless the host's engines do both. On Kubernetes, give one agent "
                "--no-host --kubernetes SELECTOR instead, and it finds the engines among the pods."
            ),
            _command_with_token(actor, cluster),
        ),
    ]
    if with_adoption:
        steps.append(_step("Adopt the hosts that the agents find", adoption_panel(cluster)))
    return card("Connect an agent", html.Ol(steps, className="steps"))


def _step(title: str, *parts: Any) -> html.Li:
    return html.Li(stack(html.Strong(title), *parts))


def _twin_card(actor: Actor, cluster: Cluster) -> html.Section:
    """Return the card of a simulated cluster, which is hidden for as long as a twin agent runs it."""
    return card(
        "No twin is running",
        html.P(
            "Under twinpath up, this cluster's twin starts by itself: within a few seconds, or 5 minutes "
            "after a twin agent of your own has stopped. Otherwise run its agent on any machine."
        ),
        _command_with_token(actor, cluster),
        id={"twin-setup": cluster.name},
        hidden=bool(live_followers(cluster)),
    )


@callback(
    Output({"twin-setup": ALL}, "hidden"),
    CLUSTER_FACTS,
    State({"twin-setup": ALL}, "id"),
    prevent_initial_call=True,
)
def hide_twin_card(facts: dict[str, Any], cards: list[Any]) -> list[bool]:
    return [facts["mode"] == "steered"] * len(cards)


def _command_with_token(actor: Actor, cluster: Cluster) -> html.Div:
    run_agent = copyable(agent_command(cluster.name, cluster=cluster))
    if actor.may("admin"):
        fill_in = action_button("Fill in a new token", "agent-token", cluster.name, primary=True)
        return stack(run_agent, row(fill_in), id="agent-setup")
    create_token = f"twinpath token create {cluster.name} --role agent --cluster {cluster.name}"
    who = html.Small("An admin makes the token on the Access page, or on the server with the first command.")
    return stack(who, copyable(create_token), run_agent, id="agent-setup")


@action("agent-token")
def fill_in_token(actor: Actor, cluster_name: str) -> str:
    cluster = clusters.get(actor, cluster_name)
    token_name = f"{cluster_name[:TOKEN_PREFIX_CHARS]}-{token_hex(3)}"
    secret = tokens.create(actor, token_name, "agent", cluster)
    command = agent_command(cluster_name, secret, cluster)
    set_props("agent-setup", {"children": [copyable(command)]})
    return "Copy the command now. The token will not be shown again."
