"""The page on which any user sees their role and changes their own password."""

from typing import Any

from dash import State, html

from controlplane.access import own_account, users
from controlplane.access.actors import NO_ROLE, Actor
from dashboard import context
from dashboard.actions import action, action_button, reload_page
from dashboard.forms import field, text_input
from dashboard.query import Query
from dashboard.widgets import card, heading, row, stack
from twin.errors import InputError

RIGHTS_BY_ROLE = {
    "viewer": "You are a viewer, so you can read everything but change nothing. An admin can change that.",
    "operator": "You are an operator, so you can change clusters and start runs, but not manage access.",
    "admin": "You are an admin, so you can change everything, and manage users and tokens.",
    NO_ROLE: "You have no role, so you can open no page but this one.",
}


def layout(actor: Actor, query: Query) -> list[Any]:
    user = own_account.user_of(context.request.get())
    if users.uses_single_sign_on(user.username):
        signing_in = _single_sign_on_card()
    else:
        signing_in = _password_card(user.has_usable_password())
    role = card(user.username, html.P(RIGHTS_BY_ROLE[actor.role]))
    return [heading("Your account"), html.Div(stack(role, signing_in), className="account")]


def _single_sign_on_card() -> html.Section:
    text = (
        "You sign in through your organisation's identity provider, so you have no password here. "
        "Your role follows from your groups there."
    )
    return card("Single sign-on", html.P(text))


def _password_card(has_password: bool) -> html.Section:
    current = text_input("current-password", type="password", autoComplete="current-password")
    new = text_input("new-password", type="password", autoComplete="new-password")
    repeated = text_input("repeated-password", type="password", autoComplete="new-password")
    return card(
        "Password",
        html.P("" if has_password else "You have no password yet, so you can sign in only by a login link."),
        field("Current password", current, hidden=not has_password),
        field("New password", new, f"Use {users.MIN_PASSWORD_LENGTH} characters or more."),
        field("Repeat the new password", repeated),
        html.Small("This signs you out everywhere else, and ends your unused login links."),
        row(
            action_button("Change password" if has_password else "Set password", "own-password", primary=True)
        ),
    )


@action(
    "own-password",
    current=State("current-password", "value"),
    new=State("new-password", "value"),
    repeated=State("repeated-password", "value"),
)
def change_password(_actor: Actor, _target: str, current: str, new: str, repeated: str) -> str:
    if new != repeated:
        raise InputError("the two new passwords differ; type them again")
    own_account.change_password(context.request.get(), current, new)
    reload_page()
    return "Your password is saved, and you are signed out everywhere else."
