"""Buttons that change something. The services check the user's role, and a refusal is shown as a notice."""

import logging
import time
from collections.abc import Callable
from typing import Any

from dash import ALL, Input, callback, ctx, html, set_props

from controlplane.outages.causes import outage_of
from dashboard import context
from dashboard.opened import OPENED_CLUSTER, require_opened_cluster
from dashboard.widgets import Tone
from twin.errors import InputError

log = logging.getLogger(__name__)

ActionHandler = Callable[..., str | None]


def action_button(
    label: str, action_name: str, target: object = "", *, primary: bool = False, confirm: str | None = None
) -> html.Button:
    """Return a button that runs the named `@action`.

    The target tells apart the buttons of one action, such as the name of the token that each revokes. With
    `confirm`, the browser asks that question first. Enter in a form presses its primary button, or the only
    button in the field's row, but never one that asks a question (see assets/actions.js).
    """
    attributes: dict[str, Any] = {"data-confirm": confirm} if confirm else {}
    element_id = {"action": action_name, "target": str(target)}
    return html.Button(label, id=element_id, className="primary" if primary else "", **attributes)


def action(name: str, /, **states: Any) -> Callable[[ActionHandler], ActionHandler]:
    """Register a function to run when an `action_button` with this name is pressed.

    Each keyword is a Dash `State`, or a dict of them. The function is called with the actor, the button's
    target, and the states' values under the same keywords. Any text that it returns is shown as a notice.
    """

    def register(handler: ActionHandler) -> ActionHandler:
        clicks = Input({"action": name, "target": ALL}, "n_clicks")

        @callback(
            inputs={"clicks": clicks, "values": states, "opened": OPENED_CLUSTER}, prevent_initial_call=True
        )
        def on_click(clicks: list[int | None], values: dict[str, Any], opened: Any) -> None:
            if not _was_pressed():
                return
            actor = context.actor.get()
            require_opened_cluster(actor, opened)
            message = handler(actor, ctx.triggered_id["target"], **values)
            notify(message, "good")

        return handler

    return register


def _was_pressed() -> bool:
    """Tell a press from the calls that Dash also makes when matching buttons enter or leave the page."""
    if not ctx.triggered_id or len(ctx.triggered) != 1:
        return False
    [trigger] = ctx.triggered
    return bool(trigger["value"])


def notify(text: str | None, tone: Tone) -> None:
    """Show a notice in the corner of the page, or clear it if there is no text."""
    # A new key makes React replace the element, which restarts the fade even if the text is the same.
    notice = html.P(text, className=tone, key=str(time.time())) if text else None
    set_props("notice", {"children": notice})


def reload_page() -> None:
    set_props("reload", {"data": time.time()})


def navigate(href: str) -> None:
    set_props("url", {"href": href})


def on_error(error: Exception) -> None:
    """Show a callback's error as a notice. The page stays as it is, with all that was typed into it."""
    notify(f"Refused: {error}" if isinstance(error, InputError) else report_failure(error), "bad")


def report_failure(error: Exception) -> str:
    """Log an error that is not the user's doing, and return what to tell the user."""
    if outage := outage_of(error):
        return outage.sentence
    log.error("a dashboard callback failed", exc_info=error)
    return f"Twinpath hit an internal error ({type(error).__name__}). The server's log has the cause."
