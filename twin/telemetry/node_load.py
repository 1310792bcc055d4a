"""A node's NICs are summed once, both for its view and for its pool's aggregate."""

from typing import NamedTuple

from twin.specs.sample import NicSample, NodeSample
from twin.specs.topology import NicRole


class NicTraffic(NamedTuple):
    """The NICs of one role carry this much together, in bytes a second."""

    total: float | None
    rated: float | None
    """This part of the total is on NICs that are up and report their speed."""
    line_rate: float
    """Those NICs have this line rate together."""


class NodeLoad(NamedTuple):
    node: NodeSample
    storage: NicTraffic
    compute: NicTraffic


def load_of(node: NodeSample) -> NodeLoad:
    return NodeLoad(node, _traffic(node.nics, "storage"), _traffic(node.nics, "compute"))


def _traffic(nics: list[NicSample], role: NicRole) -> NicTraffic:
    """Sum what storage NICs receive, or what compute NICs carry in their busier direction."""
    total = None
    rated = None
    line_rate = 0.0
    for nic in nics:
        rate = nic.rx_bytes_per_s
        if rate is None or nic.role != role:
            continue
        if role == "compute" and nic.tx_bytes_per_s and nic.tx_bytes_per_s > rate:
            rate = nic.tx_bytes_per_s
        total = (total or 0.0) + rate
        if nic.speed_bytes_per_s and nic.up is not False:
            rated = (rated or 0.0) + rate
            line_rate += nic.speed_bytes_per_s
    return NicTraffic(total, rated, line_rate)
