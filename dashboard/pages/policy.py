"""Editing a policy: the form, its difference from what is in force, a rehearsal, and the history."""

from typing import Any

from dash import Input, Output, State, callback, dcc, html, no_update, set_props

from controlplane.access.actors import Actor
from controlplane.changes import changes
from controlplane.clusters import services as clusters
from controlplane.clusters.models import Cluster
from controlplane.errors import Stale
from controlplane.policies import guards
from controlplane.policies import services as policies
from controlplane.predictions import services as predictions
from controlplane.telemetry.services import status_of
from dashboard import context
from dashboard.actions import action, button, go, reload
from dashboard.cluster import policy_form
from dashboard.cluster.frame import advice_note, frame
from dashboard.cluster.panels import path_legend, split_bar
from dashboard.cluster.policy_switch import words
from dashboard.context import Query, first
from dashboard.widgets import bullets, card, field, grid, moment, number_in, paged, row, state, table, text
from twin.errors import InputError, validated
from twin.specs.isolation import Isolation
from twin.specs.policy import Policy
from twin.units import number, seconds

_CLUSTER, _SEEN = State("cluster", "value"), State("seen", "data")
_FORM = [State(each, "value") for each in ("preset", *policy_form.IDS)]


def layout(actor: Actor, query: Query, name: str) -> list[Any]:
    cluster = clusters.get(actor, name)
    status, revision = status_of(cluster), cluster.policies.latest()
    in_force = Policy.model_validate(revision.policy)
    policy = in_force.with_preset(first(query, "preset")) if "preset" in query else in_force
    history = _history(actor, cluster, query)
    if not actor.may("operator"):
        switches = [
            [key, policy_form.shown(getattr(in_force, key)) or "no limit"]
            for key in ("preset", *policy_form.KEYS)
        ]
        return [
            frame(status, "/policy"),
            grid(card("In force", table(["Switch", "Value"], switches)), history),
        ]
    rehearse = (
        html.Button("Rehearse", id="rehearse", n_clicks=int("rehearse" in query)) if cluster.serving else None
    )
    apply = row(
        rehearse,
        button("Apply", "apply-policy"),
        button("Apply with a guard", "apply-policy", "guarded", primary=True),
        field("Guard for, s", text("guard", 120)),
    )
    hint = html.Div(
        "Rehearse to see the twin's before and after."
        if rehearse
        else "Declare its model and sides to rehearse.",
        className="none",
    )
    return [
        frame(status, "/policy"),
        dcc.Store(id="seen", data=revision.number),
        grid(
            card("Policy", *policy_form.form(policy), note=f"revision {revision.number} is in force"),
            html.Div(
                [
                    card(
                        "What would change",
                        html.Div(id="diff"),
                        apply,
                        advice_note(status),
                        note="a guard rolls it back if the SLO worsens",
                    ),
                    card(
                        "Rehearsal", html.Div(hint, id="rehearsal", className="stack slow"), basis="simulated"
                    ),
                    history,
                ],
                className="stack",
            ),
        ),
    ]


def _history(actor: Actor, cluster: Cluster, query: Query) -> html.Section:
    revisions, links = paged(
        cluster.policies.select_related("guard"), query, f"/clusters/{cluster.name}/policy"
    )
    latest, lines = cluster.policies.latest().number, []
    for each in revisions:
        guard = guards.describe(each)
        note = html.Small(f"Guard: {guard['reason'] or 'until ' + moment(guard['until'])}." if guard else "")
        back = (
            button("Roll back to this", "roll-back", each.number)
            if actor.may("operator") and each.number != latest
            else ""
        )
        lines.append(
            [
                each.number,
                html.Div([html.Div(words(each.policy)), note]),
                each.author,
                moment(each.created_at),
                back,
            ]
        )
    return card("History", table(["Revision", "Policy", "By", "At", ""], lines), links)


@callback(
    [Output(each, "value") for each in policy_form.IDS], Input("preset", "value"), prevent_initial_call=True
)
def reset(preset: str) -> list[Any]:
    policy = validated(Policy, preset)
    return [
        no_update if key in Isolation.model_fields else policy_form.shown(getattr(policy, key))
        for key in policy_form.KEYS
    ]


@callback(
    Output("diff", "children"),
    Input("seen", "data"),
    [Input(each.component_id, "value") for each in _FORM],
    _CLUSTER,
)
def diff(seen: int, preset: str, *values: str) -> Any:
    old = Policy.model_validate(policies.revision(context.actor.get(), values[-1], seen).policy)
    try:
        found = changes(old.model_dump(), policy_form.typed(preset, values[:-1]).model_dump())
    except InputError as error:
        return state(str(error), "bad")
    lines = [
        [each["key"], *(policy_form.shown(each[when]) or "no limit" for when in ("before", "after"))]
        for each in found
    ]
    return table(["Switch", f"Revision {seen}", "Yours"], lines, "Nothing yet.")


@callback(
    Output("rehearsal", "children"),
    Input("rehearse", "n_clicks"),
    _CLUSTER,
    *_FORM,
    running=[(Output("rehearse", "disabled"), True, False)],
)
def rehearse(clicks: int, name: str, preset: str, *values: str) -> Any:
    if not clicks:
        return no_update
    found = predictions.rehearse(context.actor.get(), name, policy_form.typed(preset, values))
    both = found["before"], found["after"]
    lines: list[list[Any]] = [
        ["SLO", *(state("met", "good") if each["within_slo"] else state("missed", "bad") for each in both)],
        *(
            [f"{label} {statistic}", *(seconds(each[key][statistic]) for each in both)]
            for key, label in (("ttft_s", "TTFT"), ("tpot_s", "TPOT"))
            for statistic in ("mean", "p99")
        ),
        ["Requests a second", *(number(each["requests_per_s"], 1) for each in both)],
        ["Path split", *(split_bar(each["path_split"]) for each in both)],
    ]
    assumed = html.Details([html.Summary("What the twin assumed"), bullets(found["assumptions"])])
    return [
        table(["", "Before", f"After, with {preset}"], lines),
        path_legend(),
        html.P(f"After: {both[1]['bottleneck']}"),
        *(html.Small(f"On these engines, {limit}.") for limit in found["limits"]),
        assumed,
    ]


@action("apply-policy", _CLUSTER, _SEEN, State("guard", "value"), *_FORM)
def apply(actor: Actor, guarded: str, name: str, seen: int, guard_s: str, preset: str, *values: str) -> str:
    policy = policy_form.typed(preset, values)
    try:
        if guarded:
            revision = guards.change(actor, name, policy, seen, number_in("the guard's time", guard_s))
        else:
            revision = policies.change(actor, name, policy, seen)
    except Stale:
        theirs = policies.current(actor, name)
        set_props("seen", {"data": theirs.number})
        raise Stale(
            f"{theirs.author} has just set {words(theirs.policy)}. Your values are kept: "
            "check what would change, and apply again"
        ) from None
    go(f"/clusters/{name}")
    return f"Revision {revision.number} is in force" + (", under guard." if guarded else ".")


@action("roll-back", _CLUSTER, _SEEN)
def roll_back(actor: Actor, to: str, name: str, seen: int) -> str:
    revision = policies.roll_back(actor, name, int(to), seen)
    reload()
    return f"Revision {revision.number} is in force, as a copy of {to}."
