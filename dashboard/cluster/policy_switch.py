"""The row of buttons on a cluster's overview that switches its policy to a preset."""

from collections.abc import Mapping
from typing import Any

from dash import Input, State, callback, ctx, html

from controlplane.access.actors import Actor
from controlplane.clusters import services as clusters
from controlplane.clusters.models import Cluster
from controlplane.policies import services as policies
from controlplane.policies.models import Revision
from controlplane.telemetry.schemas import ClusterStatus
from dashboard import context
from dashboard.actions import notify
from dashboard.cluster.guard_note import guard_note_props
from dashboard.cluster.header import CLUSTER_NAME, NOT_FOLLOWED
from dashboard.opened import OPENED_CLUSTER, OpenedCluster, require_opened_cluster
from dashboard.widgets import row
from twin import catalog
from twin.specs.isolation import Isolation
from twin.specs.policy import Policy
from twin.telemetry.shape import ClusterShape

PRESETS = [name for name in catalog.entries("policies") if not Policy(preset=name).free_io]
"""A live cluster can follow these presets."""
_WITH_SECOND_PATH = {preset for preset in PRESETS if Policy(preset=preset).second_path}
_PRESET_BY_BUTTON_ID = {f"policy-{preset}": preset for preset in PRESETS}


def known_shape(cluster: Cluster, status: ClusterStatus) -> ClusterShape | None:
    """Return the cluster's shape, or None while it is neither declared nor shown by any engine."""
    return status.shape if cluster.serving or status.instances else None


def presets_for(shape: ClusterShape | None, in_force: str) -> list[str]:
    """Return the presets to offer. Those with a second path need a store, and prefill and decode."""
    if shape is None or shape.has_read_paths:
        return PRESETS
    left_out = _WITH_SECOND_PATH if shape.is_disaggregated else _WITH_SECOND_PATH | {"prefill-only"}
    return [preset for preset in PRESETS if preset == in_force or preset not in left_out]


def preset_shown(cluster: Cluster, revision: Revision, status: ClusterStatus) -> str:
    """Return the stored preset, unless it is only the default of a cluster that turns out to be colocated."""
    shape = known_shape(cluster, status)
    if clusters.has_placeholder_policy(cluster, revision.number) and shape and "colocated" in shape.roles:
        return "stock"
    return str(revision.policy["preset"])


def describe_policy(stored: Mapping[str, Any]) -> str:
    """Name a stored policy's preset and the switches that differ from it, as in `dualpath, alpha_s 7`."""
    overrides = [f"{switch} {value}" for switch, value in stored.items() if switch != "preset"]
    return ", ".join([stored["preset"], *overrides])


def props_by_id(cluster: Cluster, revision: Revision, status: ClusterStatus) -> dict[str, dict[str, Any]]:
    """Return the properties that change with the policy. The first layout and each push both use them."""
    followed = f"Followers: {', '.join(status.followers)}." if status.followers else NOT_FOLLOWED
    in_force = preset_shown(cluster, revision, status)
    note = f"The policy is {describe_policy(revision.policy)} (revision {revision.number}). {followed}"
    if in_force != revision.policy["preset"]:
        note = f"These engines are taken to run as {in_force}. {followed}"
    props: dict[str, dict[str, Any]] = {
        "policy-note": {"children": note},
        "policy-revision": {"value": str(revision.pk)},
        "guard-note": guard_note_props(revision),
    }
    offered = presets_for(known_shape(cluster, status), in_force)
    losses = _losses_of_a_switch(revision)
    for button_id, preset in _PRESET_BY_BUTTON_ID.items():
        must_ask = losses and preset != revision.policy["preset"]
        props[button_id] = {
            "data-confirm": f"Switch to {preset}? That {losses}." if must_ask else "",
            "aria-pressed": "true" if preset == in_force else "false",
            "hidden": preset not in offered,
        }
    return props


def _losses_of_a_switch(revision: Revision) -> str:
    """Say what would be lost with a switch to another preset, as in `resets alpha_s`, or return nothing."""
    losses = []
    tuned = [key for key in revision.policy if key != "preset" and key not in Isolation.model_fields]
    if tuned:
        losses.append(f"resets {', '.join(tuned)}")
    if policies.watching_guard(revision):
        losses.append(f"ends the guard of revision {revision.number}")
    return " and ".join(losses)


def policy_switch(actor: Actor, cluster: Cluster, revision: Revision, status: ClusterStatus) -> html.Div:
    props = props_by_id(cluster, revision, status)
    note = html.Small(id="policy-note", **props["policy-note"])
    guard_note = html.P(id="guard-note", role="status", **props["guard-note"])
    if not actor.may("operator"):
        return row(note, guard_note)
    buttons = [
        html.Button(preset, id=button_id, **props[button_id])
        for button_id, preset in _PRESET_BY_BUTTON_ID.items()
    ]
    return row(
        html.Div(buttons, className="segments", role="group"),
        note,
        guard_note,
        html.Data(id="policy-revision", **props["policy-revision"]),
    )


@callback(
    inputs={
        "clicks": [Input(button_id, "n_clicks") for button_id in _PRESET_BY_BUTTON_ID],
        "cluster_name": CLUSTER_NAME,
        "opened": OPENED_CLUSTER,
        "seen_id": State("policy-revision", "value"),
    },
    prevent_initial_call=True,
)
def switch_preset(clicks: list[int | None], cluster_name: str, opened: OpenedCluster, seen_id: str) -> None:
    if not any(clicks):
        return
    actor = context.actor.get()
    require_opened_cluster(actor, opened)
    preset = _PRESET_BY_BUTTON_ID[ctx.triggered_id]
    seen = policies.revision_by_id(actor, cluster_name, int(seen_id))
    policy = Policy.model_validate(seen.policy)
    if preset != policy.preset:
        policy = policy.with_preset(preset)
    if policies.change(actor, cluster_name, policy, seen.number) == seen:
        notify(f"Nothing has changed. The policy is already {describe_policy(seen.policy)}.", "good")
    else:
        notify(f"The policy is now {preset}.", "good")
