"""The form that edits the fabric's values, which are a part of the cluster's policy."""

from typing import Any

from dash import State, dcc, html, set_props
from django.db import transaction

from controlplane.access.actors import Actor
from controlplane.clusters import services as clusters
from controlplane.errors import Conflict, Stale
from controlplane.manifests.merging import merge
from controlplane.policies import services as policies
from controlplane.policies.models import Revision
from controlplane.replies import Json
from dashboard.actions import action, action_button
from dashboard.cluster.header import announce_change
from dashboard.forms import field, text_input
from dashboard.opened import OPENED_CLUSTER, OpenedCluster
from dashboard.widgets import card, format_time, grid, row
from twin.errors import validated
from twin.specs.isolation import Isolation
from twin.specs.policy import Policy

CONTROL_IDS = {key: f"switch-{key}" for key in Isolation.model_fields}
SEEN_VALUES = State("seen-fabric", "data", allow_optional=True)
"""The form was filled with these values. The state is None for a viewer, who has no form."""
TYPED_VALUES = {
    key: State(control_id, "value", allow_optional=True) for key, control_id in CONTROL_IDS.items()
}


def values_of(policy: Isolation) -> Json:
    return policy.model_dump(include=set(Isolation.model_fields))


def fabric_form(isolation: Isolation, status_line: html.Div) -> html.Section:
    values = values_of(isolation)
    fields = [
        field(key, text_input(CONTROL_IDS[key], value), Isolation.model_fields[key].description or "")
        for key, value in values.items()
    ]
    return card(
        "Values",
        grid(*fields, kind="fields"),
        status_line,
        row(action_button("Save", "save-fabric", primary=True)),
        dcc.Store(id="seen-fabric", data=values),
        dcc.Store(id="warned-of-guard"),
        note="Saving adds a policy revision, in which only the values that you edited differ.",
    )


def _fill_form(seen: Json, shown: Json) -> None:
    set_props("seen-fabric", {"data": seen})
    for key, value in shown.items():
        set_props(CONTROL_IDS[key], {"value": str(value)})


def follow_in_untouched_fields(stored: Isolation, seen: Json, typed: dict[str, Any]) -> Json:
    """Bring a colleague's changes into the fields that are not edited, and return the values now seen."""
    followed = {
        key: value
        for key, value in values_of(stored).items()
        if value != seen[key] and str(typed[key]).strip() in (str(seen[key]), str(value))
    }
    if followed:
        _fill_form(seen | followed, followed)
    return seen | followed


def _warn_of_any_guard(revision: Revision) -> None:
    """Refuse the first attempt to save while a guard is watching, since a new revision ends the guard."""
    if guard := policies.watching_guard(revision):
        set_props("warned-of-guard", {"data": revision.number})
        raise Conflict(
            f"a guard is watching revision {revision.number} until {format_time(guard.until)}, "
            "and saving would end it. Wait, or save again to go ahead."
        )


@action(
    "save-fabric",
    opened=OPENED_CLUSTER,
    seen=SEEN_VALUES,
    warned_of=State("warned-of-guard", "data"),
    typed=TYPED_VALUES,
)
def save(
    actor: Actor,
    _target: str,
    opened: OpenedCluster,
    seen: Json,
    warned_of: int | None,
    typed: dict[str, Any],
) -> str:
    mine = values_of(validated(Isolation, {key: str(text).strip() for key, text in typed.items()}))
    with transaction.atomic():
        cluster = clusters.lock(actor, opened["name"])
        clusters.require_same(cluster, opened["id"])
        revision = cluster.policies.latest()
        current = values_of(Policy.model_validate(revision.policy))
        merged, clashes = merge(base=seen, mine=mine, theirs=current)
        if clashes:
            _fill_form(current, merged)
            raise Stale(
                f"someone changed {'; '.join(map(str, clashes))} while you were editing. "
                "Save again to keep yours."
            )
        message = "Nothing has changed, so nothing is saved."
        if merged != current:
            policy = validated(Policy, revision.policy | merged)
            if warned_of != revision.number:
                _warn_of_any_guard(revision)
            number = policies.change(actor, cluster.name, policy, revision.number).number
            message = f"The values are saved as policy revision {number}. Now apply them to your hosts."
    _fill_form(merged, merged)
    announce_change()
    return message
