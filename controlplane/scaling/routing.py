"""An idle pool shrinks only if requests could reach it. This module says when they cannot."""

from django.db.models import Q

from controlplane.clusters.models import Cluster
from controlplane.telemetry.models import Boot
from twin.specs.sample import ENGINES, ROUTER
from twin.telemetry.cluster_state import FORGET_AFTER_S, ClusterState


def routing_outage(cluster: Cluster, state: ClusterState, now: float) -> str | None:
    """Return which gateway or router is down, or None if none is known to be."""
    down = _gateways_if_all_are_down(cluster, state, now)
    if down and not _may_yet_reconnect(down, state, now):
        return f"the gateway is down ({', '.join(down)})"
    if failure := state.failure(ROUTER, now):
        return f"the router does not answer ({failure})"
    return None


def routing_doubt(cluster: Cluster, state: ClusterState, now: float) -> str | None:
    """Return why requests might not reach the engines, even if no gateway or router is known to be down."""
    if silent := _gateways_if_all_are_down(cluster, state, now):
        return f"the gateway has not reported lately ({', '.join(silent)})"
    if failure := state.failure(ENGINES, now):
        return f"the gateway cannot use every engine ({failure})"
    return None


def _may_yet_reconnect(gateways: list[str], state: ClusterState, now: float) -> bool:
    """Say whether a gateway fell silent only when the control plane stopped listening."""
    sources = [state.sources[name] for name in gateways if name in state.sources]
    return any(state.listening.excuses(source, now) for source in sources)


def _gateways_if_all_are_down(cluster: Cluster, state: ClusterState, now: float) -> list[str]:
    """Return the gateways that have stopped or fallen silent in the last day, unless another is running."""
    runs = Boot.objects.filter(
        # The state drops a gateway that stops in good order, and also one that an operator has it forget.
        Q(ended=True) | Q(source__name__in=list(state.sources)),
        source__cluster=cluster,
        source__kind="gateway",
        sampled_at__gt=now - FORGET_AFTER_S,
    )
    names = set(runs.values_list("source__name", flat=True))
    return sorted(names) if names.isdisjoint(state.live_sources(now)) else []
