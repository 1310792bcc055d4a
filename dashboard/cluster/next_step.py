"""The link beside the diagnosis, which leads to a change that is worth trying in the twin."""

import time
from collections.abc import Hashable
from threading import Lock
from typing import Any

from cachetools import TTLCache, cached

from controlplane.clusters.models import Cluster
from controlplane.policies import effective
from controlplane.telemetry.schemas import ClusterStatus
from controlplane.telemetry.state import load_state
from twin.specs.policy import Policy
from twin.telemetry.diagnosis import Cause

SECOND_PATH_CAUSES: tuple[Cause, ...] = ("storage_nics", "read_backlog")
"""Reading through the decode nodes too can relieve these causes."""
STORAGE_CAUSES: tuple[Cause, ...] = (*SECOND_PATH_CAUSES, "store", "degraded_link")
"""Some policy can relieve these causes."""
CACHED_FOR_S = 30
"""The status can be a tick older than the cluster's state, so a cached link must not last for ever."""


def link_props(status: ClusterStatus, cluster: Cluster, policy_revision: int) -> dict[str, Any]:
    """Return the properties of the `dcc.Link`. Its text says what the suggested policy would need."""
    if status.at is None or not status.shape.has_read_paths or _limit_of(status) not in STORAGE_CAUSES:
        return _what_if_link(cluster)
    return _storage_remedy_link(status, cluster, policy_revision)


def _limit_of(status: ClusterStatus) -> Cause:
    """Return what a policy could relieve. A lost node or a jump in load stays, but its effect need not."""
    return status.diagnosis.limit or status.diagnosis.cause


def _remedy_inputs(status: ClusterStatus, cluster: Cluster, policy_revision: int) -> Hashable:
    """Return everything that the remedy depends on, without touching the database."""
    return (
        cluster.pk,
        cluster.name,
        cluster.revision,
        policy_revision,
        _limit_of(status),
        frozenset(status.followers),
        frozenset(status.failed_collectors),
    )


# Each push asks for the link, and working it out means parsing the state of every node and instance.
@cached(TTLCache(maxsize=256, ttl=CACHED_FOR_S), key=_remedy_inputs, lock=Lock())
def _storage_remedy_link(status: ClusterStatus, cluster: Cluster, policy_revision: int) -> dict[str, Any]:
    state = load_state(cluster)
    now = time.time()
    preset = _better_preset(_limit_of(status), effective.current(cluster, state, now).policy)
    if preset is None:
        return _what_if_link(cluster)

    text = f"Try {preset} in the twin"
    href = f"/clusters/{cluster.name}/policy?preset={preset}&rehearse=1"
    wanted = Policy(preset=preset)
    if _needs_connector(wanted, effective.if_applied(cluster, wanted, state, now).policy):
        text += " (needs vLLM with a working DualPath connector)"
        # A rehearsal would show only what today's engines can do. A what-if simulates the policy as asked.
        href = _what_if_href(cluster)
    elif not effective.is_steered(cluster, state, now):
        text += " (needs the gateway)"
    return {"children": text, "href": href, "className": "button primary"}


def _better_preset(cause: Cause, effective_policy: Policy) -> str | None:
    if cause in SECOND_PATH_CAUSES and not effective_policy.second_path:
        return "dualpath"
    if effective_policy.steer and effective_policy.keep_in != "none":
        return None
    return "adaptive"


def _needs_connector(wanted: Policy, possible: Policy) -> bool:
    loses_retention = wanted.keep_in != "none" and possible.keep_in == "none"
    return loses_retention or not possible.second_path


def _what_if_link(cluster: Cluster) -> dict[str, Any]:
    return {"children": "Try a change in the twin", "href": _what_if_href(cluster), "className": "button"}


def _what_if_href(cluster: Cluster) -> str:
    return f"/whatif?cluster={cluster.name}"
