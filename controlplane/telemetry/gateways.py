"""These functions say which of a cluster's gateways are running, and what each has placed on the engines."""

from typing import NamedTuple

from pydantic import TypeAdapter

from controlplane.telemetry.models import Boot, Source
from twin.specs.messages import Peer
from twin.specs.sample import PlacedLoad

LIVE_FOR_S = 3
"""A gateway reports each second, and counts as running while its newest sample is at most this old."""
RESTART_OVERLAP_S = 1
"""With clocks a little apart, a run's last sample can seem this much later than the next run's hello."""

_PLACED = TypeAdapter[list[PlacedLoad] | None](list[PlacedLoad] | None)


class GatewayRun(NamedTuple):
    """A run is one process of a gateway. Two runs have one name after a restart, or by mistake."""

    name: str
    boot_id: str
    sampled_at: float
    placed: list[PlacedLoad] | None
    """The load is None if the gateway is of a release that does not report it."""


def runs_heard_since(cluster_id: int, since: float) -> list[GatewayRun]:
    """Return the runs that have taken a sample since then, and have not said that they end."""
    boots = Boot.objects.filter(
        source__cluster=cluster_id, source__kind="gateway", sampled_at__gte=since, ended=False
    )
    rows = boots.order_by("source__name", "pk").values_list("source__name", "boot_id", "sampled_at", "placed")
    return [
        GatewayRun(name, boot_id, sampled_at or since, _PLACED.validate_python(placed))
        for name, boot_id, sampled_at, placed in rows
    ]


def peers_of(source: Source, boot_id: str, hello_at: float, now: float) -> list[Peer]:
    """Return the other live runs of the cluster's gateways, for the run that said hello at `hello_at`."""

    def is_peer(run: GatewayRun) -> bool:
        if run.name != source.name:
            return True
        return run.boot_id != boot_id and run.sampled_at > hello_at + RESTART_OVERLAP_S

    runs = runs_heard_since(source.cluster_id, now - LIVE_FOR_S)
    return [Peer(name=run.name, placed=run.placed or []) for run in runs if is_peer(run)]
