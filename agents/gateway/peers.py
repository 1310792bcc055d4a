"""The cluster's other gateways, of which the control plane sends news about once a second."""

import logging
import time

from agents.gateway.serving_cluster import ServingCluster
from twin.specs.messages import Peers

log = logging.getLogger(__name__)
FORGET_LOADS_AFTER_S = 5


class PeerGateways:
    def __init__(self, own_name: str) -> None:
        self.count = 0
        self.name_problem: str | None = None
        self._own_name = own_name
        self._heard_at: float | None = None

    def update(self, cluster: ServingCluster, peers: Peers) -> None:
        self.count = len(peers.gateways)
        self._heard_at = time.monotonic()
        cluster.set_peer_loads([peer.placed for peer in peers.gateways])
        if all(peer.name != self._own_name for peer in peers.gateways):
            self.name_problem = None
        elif self.name_problem is None:
            self.name_problem = (
                f"another gateway of {cluster.definition.name} is also named {self._own_name}, "
                "so their reports are mixed up; give each its own --name"
            )
            log.error("%s", self.name_problem)

    def forget_old_loads(self, cluster: ServingCluster) -> None:
        """While the control plane is away, the peers are taken to be there still, with unknown loads."""
        if self._heard_at is not None and time.monotonic() > self._heard_at + FORGET_LOADS_AFTER_S:
            self._heard_at = None
            cluster.set_peer_loads([[]] * self.count)
