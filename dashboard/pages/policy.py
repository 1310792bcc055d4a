"""The page on which a policy is edited, rehearsed, applied and rolled back."""

from typing import Any

from dash import Input, Output, State, callback, clientside_callback, dcc, html, set_props
from dash.exceptions import PreventUpdate

from controlplane.access.actors import Actor
from controlplane.changes import changes
from controlplane.clusters import services as clusters
from controlplane.clusters.models import Cluster
from controlplane.errors import Stale
from controlplane.policies import guards
from controlplane.policies import services as policies
from controlplane.policies.merging import merge
from controlplane.policies.models import Revision
from controlplane.predictions import services as predictions
from controlplane.telemetry.schemas import ClusterStatus
from controlplane.telemetry.services import status_of
from dashboard import context
from dashboard.actions import action, action_button, navigate, reload_page
from dashboard.cluster import policy_form
from dashboard.cluster.header import CLUSTER_FACTS, CLUSTER_NAME, cluster_header, not_followed_note
from dashboard.cluster.policy_switch import describe_policy, known_shape
from dashboard.cluster.rehearsal import rehearsal_report
from dashboard.forms import field, parse_number, text_input
from dashboard.query import Query, query_value
from dashboard.tables import paginate, table
from dashboard.widgets import card, format_time, grid, indicator, placeholder, row, stack
from twin.errors import InputError
from twin.specs.policy import Policy

DEFAULT_GUARD_S = 120
GUARDED = "guarded"
"""The button that applies a policy with a guard has this target."""

SEEN_REVISION = State("seen-revision", "data")
"""The page holds the id of the revision it was drawn from, so that it cannot overwrite another unawares."""
FORM_INPUTS = {key: Input(control_id, "value") for key, control_id in policy_form.CONTROL_IDS.items()}
FORM_VALUES = {key: State(control_id, "value") for key, control_id in policy_form.CONTROL_IDS.items()}


def layout(actor: Actor, query: Query, cluster_name: str) -> list[Any]:
    """Return the page. In the query, `preset=NAME` fills the form, and `rehearse=1` starts a rehearsal."""
    cluster = clusters.get(actor, cluster_name)
    status = status_of(cluster)
    revision = cluster.policies.latest()
    policy = Policy.model_validate(revision.policy)
    header = cluster_header(status, "Policy")
    history = card(
        "History",
        html.Div(_history(actor, cluster, revision, query), id="policy-history", className="stack"),
        dcc.Store(id="policy-query", data=query),
    )
    shape = known_shape(cluster, status)
    idle = policy_form.idle_switches(shape, has_classes=bool(status.classes))
    if not actor.may("operator"):
        return [header, grid(_read_only_card(revision, idle), history)]

    if "preset" in query:
        policy = policy.with_preset(query_value(query, "preset"))
    form = card(
        "Policy",
        html.P(_in_force_note(revision), id="in-force"),
        *policy_form.policy_fields(cluster.name, policy, shape, idle),
        note="Switches that can have no effect on this cluster are left out." if idle else "",
    )
    outcome = stack(_changes_card(cluster, status, "rehearse" in query), _rehearsal_card(cluster), history)
    return [header, dcc.Store(id="seen-revision", data=revision.pk), grid(form, outcome)]


def _in_force_note(revision: Revision) -> str:
    note = f"Revision {revision.number} is in force."
    if guard := policies.watching_guard(revision):
        note += f" A change before {format_time(guard.until)} ends its guard."
    return note


def _read_only_card(revision: Revision, idle: set[str]) -> html.Section:
    return card(
        "Policy in force",
        html.P(_in_force_note(revision), id="in-force"),
        html.Div(_switch_table(revision, idle), id="policy-switches"),
        dcc.Store(id="idle-switches", data=sorted(idle)),
        note="An operator can change it.",
    )


def _switch_table(revision: Revision, idle: set[str]) -> Any:
    policy = Policy.model_validate(revision.policy)
    rows = [
        [key, policy_form.display_text(getattr(policy, key))]
        for key in policy_form.CONTROL_IDS
        if key not in idle
    ]
    return table(["Switch", "Value"], rows)


def _changes_card(cluster: Cluster, status: ClusterStatus, rehearse_at_once: bool) -> html.Section:
    rehearse_button = html.Button("Rehearse", id="rehearse", n_clicks=1 if rehearse_at_once else 0)
    controls = row(
        rehearse_button if cluster.serving else None,
        action_button("Apply", "apply-policy"),
        action_button("Apply with a guard", "apply-policy", GUARDED, primary=True),
        field("Guard time (s)", text_input("guard", DEFAULT_GUARD_S)),
    )
    return card(
        "What would change",
        html.Div(id="diff"),
        controls,
        not_followed_note(status),
        note="A guard rolls the change back if it takes latency over the SLO, and past where it was heading.",
    )


def _rehearsal_card(cluster: Cluster) -> html.Section:
    if cluster.serving:
        hint = "Press Rehearse to simulate this cluster before and after the change."
    else:
        hint = "To rehearse a change, declare the model and pools on the Topology tab."
    report = html.Div(placeholder(hint), id="rehearsal", className="stack")
    return card(
        "Rehearsal",
        html.Div(
            placeholder("Simulating the cluster before and after the change…"), id="rehearsing", hidden=True
        ),
        html.Div(report, id="rehearsal-outcome"),
        dcc.Store(id="rehearsed"),
        basis="simulated",
    )


def _history(actor: Actor, cluster: Cluster, in_force: Revision, query: Query) -> list[Any]:
    newest_first = cluster.policies.select_related("guard")
    revisions, page_links = paginate(newest_first, query, f"/clusters/{cluster.name}/policy")
    rows = [_history_row(actor, revision, in_force) for revision in revisions]
    newest_shown = dcc.Store(id="newest-in-history", data=in_force.pk)
    return [table(["Revision", "Policy", "Author", "Time", ""], rows), page_links, newest_shown]


def _history_row(actor: Actor, revision: Revision, in_force: Revision) -> list[Any]:
    description = html.Div([html.Div(describe_policy(revision.policy)), html.Small(_guard_note(revision))])
    roll_back_button = None
    if actor.may("operator") and revision.number != in_force.number:
        roll_back_button = action_button("Roll back to this", "roll-back", revision.number)
    return [revision.number, description, revision.author, format_time(revision.created_at), roll_back_button]


def _guard_note(revision: Revision) -> str:
    guard = policies.describe_guard(revision)
    if guard is None:
        return ""
    if guard.reason:
        return f"Guard: {guard.reason}."
    return f"Guarded until {format_time(guard.until)}."


@callback(
    Output("in-force", "children"),
    Output("policy-history", "children"),
    CLUSTER_FACTS,
    CLUSTER_NAME,
    State("policy-query", "data"),
    State("idle-switches", "data", allow_optional=True),
    prevent_initial_call=True,
)
def show_newest_revision(
    _facts: object, cluster_name: str, query: Query, viewers_idle_switches: list[str] | None
) -> tuple[str, list[Any]]:
    """Keep the page true when someone else changes the policy. The form is the user's, and stays as it is."""
    actor = context.actor.get()
    cluster = clusters.get(actor, cluster_name)
    revision = cluster.policies.latest()
    if viewers_idle_switches is not None:
        set_props("policy-switches", {"children": _switch_table(revision, set(viewers_idle_switches))})
    return _in_force_note(revision), _history(actor, cluster, revision, query)


@callback(
    output=Output("diff", "children"),
    inputs={"seen_id": Input("seen-revision", "data"), "form": FORM_INPUTS, "cluster_name": CLUSTER_NAME},
)
def show_changes(seen_id: int, form: dict[str, str], cluster_name: str) -> html.Div | html.Span:
    try:
        seen = policies.revision_by_id(context.actor.get(), cluster_name, seen_id)
        old_policy = Policy.model_validate(seen.policy)
        new_policy = policy_form.parse_form(form, old_policy)
    except InputError as error:
        return indicator(str(error), "bad")
    rows = [
        [change.key, policy_form.display_text(change.before), policy_form.display_text(change.after)]
        for change in changes(old_policy.model_dump(), new_policy.model_dump())
    ]
    columns = ["Switch", f"Revision {seen.number}", "Your value"]
    return table(columns, rows, "Nothing yet. Choose a preset, or edit a switch.")


@callback(
    output=[Output("rehearsal", "children"), Output("rehearsed", "data")],
    inputs={
        "clicks": Input("rehearse", "n_clicks"),
        "cluster_name": CLUSTER_NAME,
        "seen_id": SEEN_REVISION,
        "form": FORM_VALUES,
    },
    running=[
        (Output("rehearse", "disabled"), True, False),
        (Output("rehearsing", "hidden"), False, True),
        (Output("rehearsal-outcome", "hidden"), True, False),
    ],
)
def rehearse(clicks: int, cluster_name: str, seen_id: int, form: dict[str, str]) -> list[Any]:
    if not clicks:
        raise PreventUpdate
    actor = context.actor.get()
    seen = policies.revision_by_id(actor, cluster_name, seen_id)
    policy = policy_form.parse_form(form, Policy.model_validate(seen.policy))
    report = rehearsal_report(predictions.rehearse(actor, cluster_name, policy), policy.preset)
    return [report, [seen_id, *(form[key] for key in FORM_INPUTS)]]


# The report comes with the values that were rehearsed, so it also goes if they changed while the twin ran.
clientside_callback(
    """(rehearsed, ...values) => {
        const stands = !rehearsed || JSON.stringify(rehearsed) === JSON.stringify(values);
        if (stands) return dash_clientside.no_update;
        return "The form has changed since the last rehearsal. Press Rehearse to simulate it as it is now.";
    }""",
    Output("rehearsal", "children", allow_duplicate=True),
    Input("rehearsed", "data"),
    Input("seen-revision", "data"),
    *FORM_INPUTS.values(),
    prevent_initial_call=True,
)


@action(
    "apply-policy",
    cluster_name=CLUSTER_NAME,
    seen_id=SEEN_REVISION,
    guard_text=State("guard", "value"),
    form=FORM_VALUES,
)
def apply_policy(
    actor: Actor, target: str, cluster_name: str, seen_id: int, guard_text: str, form: dict[str, str]
) -> str:
    seen = policies.revision_by_id(actor, cluster_name, seen_id)
    policy = policy_form.parse_form(form, Policy.model_validate(seen.policy))
    try:
        if target == GUARDED:
            guard_s = parse_number("the guard time", guard_text)
            revision = guards.change(actor, cluster_name, policy, seen.number, guard_s)
        else:
            revision = policies.change(actor, cluster_name, policy, seen.number)
    except Stale:
        raise Stale(_merge_into_form(seen, policy, policies.current(actor, cluster_name))) from None
    if revision == seen:
        return f"Nothing has changed. The form holds revision {seen.number}, which is already in force."
    navigate(f"/clusters/{cluster_name}")
    if target == GUARDED:
        return f"Revision {revision.number} is in force, with a guard."
    return f"Revision {revision.number} is in force."


def _merge_into_form(seen: Revision, mine: Policy, newer: Revision) -> str:
    """Bring a colleague's changes into the form, and return what to tell the user."""
    theirs = Policy.model_validate(newer.policy)
    merged = merge(Policy.model_validate(seen.policy), mine, theirs)
    policy_form.fill(merged.values)
    set_props("seen-revision", {"data": newer.pk})
    sentences = [
        f"{newer.author} has just set {describe_policy(newer.policy)}.",
        "The form now has their changes and yours.",
    ]
    for switch in merged.clashes:
        their_value = policy_form.display_text(getattr(theirs, switch))
        my_value = policy_form.display_text(getattr(mine, switch))
        sentences.append(f"You both changed {switch}: the form has your {my_value}, not their {their_value}.")
    return " ".join([*sentences, "Check what would change, and apply again."])


@action("roll-back", cluster_name=CLUSTER_NAME, seen_id=State("newest-in-history", "data"))
def roll_back(actor: Actor, old_number: str, cluster_name: str, seen_id: int) -> str:
    seen = policies.revision_by_id(actor, cluster_name, seen_id)
    revision = policies.roll_back(actor, cluster_name, int(old_number), seen.number)
    if revision == seen:
        return f"Nothing has changed. Revision {seen.number} has the same policy as revision {old_number}."
    reload_page()
    return f"Revision {revision.number} is in force, as a copy of revision {old_number}."
