"""Tokens and users."""

from typing import Any

from dash import State, html, set_props

from controlplane.access import links, users
from controlplane.access.actors import RANKS, Actor, Rank
from controlplane.tokens import services as tokens
from dashboard import context
from dashboard.actions import action, button
from dashboard.context import Query
from dashboard.widgets import card, choice, command, field, grid, heading, moment, number_in, row, table, text
from twin.errors import InputError

MOST_ROWS = 200


def layout(actor: Actor, query: Query) -> list[Any]:
    new_token = row(
        field("Token's name", text("token-name")),
        field("Role", choice("token-role", [*RANKS, "agent"], "viewer")),
        field("Days", text("token-days", placeholder="for ever")),
        button("Create token", "create-token", primary=True),
    )
    new_user = row(
        field("User's name", text("user-name")),
        field("Role", choice("user-role", list(RANKS), "viewer")),
        field(
            "Password",
            text("user-password", type="password", placeholder="unchanged", autoComplete="new-password"),
        ),
        button("Save user", "save-user", primary=True),
    )
    return [
        heading(
            "Access",
            lead="A viewer reads, an operator also changes clusters, and an admin also manages access.",
        ),
        grid(
            card("Tokens", new_token, html.Div(id="new-token"), html.Div(_tokens(actor), id="tokens")),
            card(
                "Users",
                new_user,
                html.Div(id="new-link"),
                html.Div(_users(actor), id="users"),
                note="saving a name that exists changes it",
            ),
        ),
    ]


def _tokens(actor: Actor) -> html.Div:
    lines = [
        [
            each.name,
            each.role,
            str(each.cluster or ""),
            moment(each.expires_at) if each.expires_at else "never",
            button("Revoke", "revoke", each.name, confirm=f"Revoke {each.name}?"),
        ]
        for each in tokens.every(actor)[:MOST_ROWS]
    ]
    return table(["Name", "Role", "Cluster", "Expires", ""], lines)


def _users(actor: Actor) -> html.Div:
    lines = [
        [
            each["name"],
            each["role"],
            row(
                button("Login link", "link", each["name"]),
                button("Delete", "delete-user", each["name"], confirm=f"Delete {each['name']}?"),
            ),
        ]
        for each in map(users.describe, users.every(actor)[:MOST_ROWS])
    ]
    return table(["Name", "Role", ""], lines)


@action("create-token", *(State(f"token-{key}", "value") for key in ("name", "role", "days")))
def create_token(actor: Actor, _: str, name: str, role: str, days: str) -> str:
    if role not in (*RANKS, "agent"):
        raise InputError("choose a role")
    secret = tokens.create(
        actor, name.strip(), role, days=number_in("days", days, 0, 36500) if days.strip() else None
    )
    set_props("new-token", {"children": command(secret)})
    set_props("tokens", {"children": _tokens(actor)})
    return "The token is shown this once."


@action("revoke")
def revoke(actor: Actor, name: str) -> str:
    tokens.revoke(actor, name)
    set_props("tokens", {"children": _tokens(actor)})
    return f"{name} is revoked."


@action("save-user", *(State(f"user-{key}", "value") for key in ("name", "role", "password")))
def save_user(actor: Actor, _: str, name: str, role: Rank, password: str) -> str:
    if role not in RANKS:
        raise InputError("choose a role")
    users.save(actor, name.strip(), role, password or None)
    set_props("user-password", {"value": ""})
    set_props("users", {"children": _users(actor)})
    return f"{name} is saved."


@action("link")
def link(actor: Actor, name: str) -> str:
    set_props("new-link", {"children": command(context.origin.get() + links.login_path(actor, name))})
    return f"The link signs {name} in once, within an hour."


@action("delete-user")
def delete_user(actor: Actor, name: str) -> str:
    users.delete(actor, name)
    set_props("users", {"children": _users(actor)})
    return f"{name} is deleted."
