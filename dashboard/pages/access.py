"""The page on which an admin manages tokens and users."""

from typing import Any

from dash import State, html, set_props
from django.contrib.auth.models import User

from controlplane.access import links, users
from controlplane.access.actors import RANKS, Actor, Rank
from controlplane.tokens import services as tokens
from controlplane.tokens.models import Token
from dashboard import context
from dashboard.actions import action, action_button
from dashboard.forms import dropdown, field, parse_number, text_input
from dashboard.query import Query
from dashboard.tables import table
from dashboard.widgets import card, copyable, format_time, grid, heading, row
from twin.errors import InputError

MAX_ROWS = 200
MAX_TOKEN_DAYS = 36500
USER_ROLES = list(RANKS)
TOKEN_ROLES = [*RANKS, "agent"]


def layout(actor: Actor, query: Query) -> list[Any]:
    lead = "A viewer can read. An operator can also change clusters. An admin can also manage access."
    return [heading("Access", lead=lead), grid(_tokens_card(actor), _users_card(actor))]


def _tokens_card(actor: Actor) -> html.Section:
    form = row(
        field("Token name", text_input("token-name")),
        field("Role", dropdown("token-role", TOKEN_ROLES, "viewer")),
        field("Expires after (days)", text_input("token-days", placeholder="never")),
        action_button("Create token", "create-token", primary=True),
    )
    return card(
        "Tokens",
        form,
        html.Div(id="new-token"),
        html.Div(_tokens_table(actor), id="tokens"),
        note="Scripts and agents sign in with tokens.",
    )


def _tokens_table(actor: Actor) -> html.Div:
    rows = [_token_row(token) for token in tokens.every(actor)[:MAX_ROWS]]
    return table(["Name", "Role", "Cluster", "Expires", ""], rows, "There are no tokens. Create one above.")


def _token_row(token: Token) -> list[Any]:
    question = f"Revoke {token.name}? Whatever uses it will lose access."
    return [
        token.name,
        token.role,
        str(token.cluster or ""),
        format_time(token.expires_at) if token.expires_at else "never",
        action_button("Revoke", "revoke-token", token.name, confirm=question),
    ]


def _users_card(actor: Actor) -> html.Section:
    password = text_input(
        "user-password", type="password", placeholder="optional", autoComplete="new-password"
    )
    form = row(
        field("User name", text_input("user-name")),
        field("Role", dropdown("user-role", USER_ROLES, "viewer")),
        field("New password", password),
        action_button("Save user", "save-user", primary=True),
    )
    return card(
        "Users",
        form,
        html.Div(id="new-link"),
        html.Div(_users_table(actor), id="users"),
        note="To change a user, save the same name again.",
    )


def _users_table(actor: Actor) -> html.Div:
    return table(["Name", "Role", ""], [_user_row(user) for user in users.every(actor)[:MAX_ROWS]])


def _user_row(user: User) -> list[Any]:
    described = users.describe(user)
    buttons = row(
        action_button("Make a login link", "login-link", described.name),
        action_button("Delete", "delete-user", described.name, confirm=f"Delete the user {described.name}?"),
    )
    return [described.name, described.role, buttons]


@action(
    "create-token",
    name=State("token-name", "value"),
    role=State("token-role", "value"),
    days_text=State("token-days", "value"),
)
def create_token(actor: Actor, _target: str, name: str, role: str, days_text: str) -> str:
    if role not in TOKEN_ROLES:
        raise InputError("choose a role from the list")
    days = parse_number("the number of days", days_text, high=MAX_TOKEN_DAYS) if days_text.strip() else None
    secret = tokens.create(actor, name.strip(), role, days=days)
    set_props("new-token", {"children": copyable(secret)})
    set_props("tokens", {"children": _tokens_table(actor)})
    return "Copy the token now. It will not be shown again."


@action("revoke-token")
def revoke_token(actor: Actor, name: str) -> str:
    tokens.revoke(actor, name)
    set_props("tokens", {"children": _tokens_table(actor)})
    return f"The token {name} is revoked."


@action(
    "save-user",
    name=State("user-name", "value"),
    role=State("user-role", "value"),
    password=State("user-password", "value"),
)
def save_user(actor: Actor, _target: str, name: str, role: Rank, password: str) -> str:
    if role not in USER_ROLES:
        raise InputError("choose a role from the list")
    users.save(actor, name.strip(), role, password or None)
    set_props("user-password", {"value": ""})
    set_props("users", {"children": _users_table(actor)})
    return f"The user {name} is saved."


@action("login-link")
def make_login_link(actor: Actor, name: str) -> str:
    link = context.origin.get() + links.login_path(actor, name)
    set_props("new-link", {"children": copyable(link)})
    return f"Send the link to {name}. It works once, within the next hour."


@action("delete-user")
def delete_user(actor: Actor, name: str) -> str:
    users.delete(actor, name)
    set_props("users", {"children": _users_table(actor)})
    return f"The user {name} is deleted."
