"""The page on which an admin manages tokens and users."""

import math
from contextlib import nullcontext
from typing import Any, cast

from dash import State, html, set_props
from django.contrib.auth.models import User

from controlplane.access import links, names, own_account, users
from controlplane.access.actors import RANKS, Actor, Rank, actor_for
from controlplane.tokens import services as tokens
from controlplane.tokens.models import Token
from dashboard import context
from dashboard.actions import action, action_button, navigate
from dashboard.forms import dropdown, field, parse_number, text_input
from dashboard.query import Query
from dashboard.tables import left_out_note, table
from dashboard.widgets import card, copyable, format_time, grid, heading, indicator, nowrap, row, stack
from twin.errors import InputError

MAX_ROWS = 200
KEEP_ROLE = "unchanged"
USER_ROLES = [KEEP_ROLE, *RANKS]
NEW_USER_ROLE: Rank = "viewer"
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
    every_token = tokens.every(actor)
    rows = [_token_row(token) for token in every_token[:MAX_ROWS]]
    return stack(
        table(["Name", "Role", "Cluster", "Expires", ""], rows, "There are no tokens. Create one above."),
        left_out_note(every_token.count(), MAX_ROWS, "The command “twinpath token list” lists all."),
    )


def _token_row(token: Token) -> list[Any]:
    question = f"Revoke {token.name}? Whatever uses it will lose access."
    return [
        token.name,
        token.role,
        str(token.cluster or ""),
        _expiry(token),
        action_button("Revoke", "revoke-token", token.name, confirm=question),
    ]


def _expiry(token: Token) -> html.Span | str:
    if token.has_expired:
        return indicator(f"expired {format_time(token.expires_at)}", "bad")
    return format_time(token.expires_at) if token.expires_at else "never"


def _users_card(actor: Actor) -> html.Section:
    password = text_input(
        "user-password", type="password", placeholder="optional", autoComplete="new-password"
    )
    form = row(
        field("User name", text_input("user-name")),
        field("Role", dropdown("user-role", USER_ROLES, KEEP_ROLE)),
        field("New password", password),
        action_button("Save user", "save-user", primary=True),
    )
    return card(
        "Users",
        form,
        html.Div(id="new-link"),
        html.Div(_users_table(actor), id="users"),
        note=f"To change a user, save the same name again. A new user is a {NEW_USER_ROLE} by default.",
    )


def _users_table(actor: Actor) -> html.Div:
    admins = users.admins()
    every_user = users.every(actor)
    rows = [_user_row(user, is_only_admin=admins == [user]) for user in every_user[:MAX_ROWS]]
    return stack(
        table(["Name", "Role", ""], rows),
        left_out_note(every_user.count(), MAX_ROWS, "The command “twinpath user list” lists all."),
    )


def _user_row(user: User, is_only_admin: bool) -> list[Any]:
    name = user.username
    link: Any = action_button("Make a login link", "login-link", name)
    if users.uses_single_sign_on(name):
        link = html.Small("Signs in by single sign-on")
    delete: Any = action_button("Delete", "delete-user", name, confirm=f"Delete the user {name}?")
    if is_only_admin:
        delete = html.Small("The only admin")
    return [name, nowrap(users.describe(user).role), row(link, delete)]


@action(
    "create-token",
    name=State("token-name", "value"),
    role=State("token-role", "value"),
    days_text=State("token-days", "value"),
)
def create_token(actor: Actor, _target: str, name: str, role: str, days_text: str) -> str:
    if role not in TOKEN_ROLES:
        raise InputError("choose a role from the list")
    days = None
    if days_text.strip():  # The service checks the range, and says what it is.
        days = parse_number("the number of days", days_text, low=-math.inf, high=math.inf)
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
def save_user(actor: Actor, _target: str, name: str, role: str, password: str) -> str:
    actor.require("admin")
    if role not in USER_ROLES:
        raise InputError("choose a role from the list")
    name = name.strip()
    new_role = None if role == KEEP_ROLE else cast(Rank, role)
    existing = names.find(name)
    if existing is None:
        new_role = new_role or NEW_USER_ROLE
    elif new_role is None and not password:
        raise InputError(f"the user {existing.username} exists already; choose a role or type a new password")

    request = context.request.get()
    is_own = existing == request.user
    with own_account.keeping_session(request) if is_own and password else nullcontext():
        user = users.save(actor, name, new_role, password or None)
    saved_role = actor_for(user).role
    if is_own and saved_role != "admin":
        navigate("/account")
    else:
        # A role that stayed chosen would be given to the next user whose password is set.
        set_props("user-role", {"value": KEEP_ROLE})
        set_props("user-password", {"value": ""})
        set_props("new-link", {"children": None})
        set_props("users", {"children": _users_table(actor)})
    return f"The user {user.username} is {'saved' if existing else 'created'}, with the role {saved_role}."


@action("login-link")
def make_login_link(actor: Actor, name: str) -> str:
    link = context.origin.get() + links.login_path(actor, name)
    set_props("new-link", {"children": copyable(link)})
    return f"Send the link to {name}. It works once, within the next hour."


@action("delete-user")
def delete_user(actor: Actor, name: str) -> str:
    users.delete(actor, name)
    set_props("new-link", {"children": None})
    set_props("users", {"children": _users_table(actor)})
    return f"The user {name} is deleted."
