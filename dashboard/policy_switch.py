"""A button for each preset."""

from typing import Any

from dash import Input, Output, State, callback, ctx, html

from controlplane.access.actors import Actor
from controlplane.policies import services as policies
from controlplane.policies.models import Revision
from dashboard import context
from twin import catalog
from twin.errors import InputError
from twin.specs.policy import Policy

PRESETS = [name for name in catalog.entries("policies") if not Policy(preset=name).free_io]


def live_props(revision: Revision, status: dict[str, Any]) -> dict[str, dict[str, Any]]:
    changed = "".join(f", {key} {value}" for key, value in revision.policy.items() if key != "preset")
    followed = f"Followed by {', '.join(status['followers'])}."
    effect = followed if status["followers"] else "Only observed: nothing follows plans, so this is advice."
    note = f"Policy {revision.policy['preset']}{changed}, revision {revision.number}. {effect}"
    pressed = {
        f"policy-{name}": {"aria-pressed": str(name == revision.policy["preset"]).lower()} for name in PRESETS
    }
    return {**pressed, "policy-note": {"children": note}, "policy-revision": {"value": str(revision.number)}}


def layout(actor: Actor, revision: Revision, status: dict[str, Any]) -> html.Div:
    props = live_props(revision, status)
    parts: list[Any] = [html.Small(id="policy-note", **props["policy-note"])]
    if actor.may("operator"):
        buttons = [html.Button(name, id=f"policy-{name}", **props[f"policy-{name}"]) for name in PRESETS]
        seen = html.Data(id="policy-revision", **props["policy-revision"])
        parts = [
            html.Div(buttons, className="switch", role="group"),
            *parts,
            html.Small(id="policy-error", role="alert"),
            seen,
        ]
    return html.Div(parts, className="policy")


@callback(
    Output("policy-error", "children"),
    [Input(f"policy-{name}", "n_clicks") for name in PRESETS],
    State("cluster", "value"),
    State("policy-revision", "value"),
    prevent_initial_call=True,
)
def switch(*values: str) -> str:
    *_, cluster, seen = values
    try:
        policies.change(
            context.actor.get(), cluster, Policy(preset=ctx.triggered_id.removeprefix("policy-")), int(seen)
        )
    except InputError as error:
        return str(error)
    return ""
