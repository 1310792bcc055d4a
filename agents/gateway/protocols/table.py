"""Every engine protocol, by the name that a manifest gives as an instance's `connector` or `engine`."""

from agents.gateway.connectors import ConnectorRegistry
from agents.gateway.http_client import HttpClient
from agents.gateway.protocols.base import EngineProtocol
from agents.gateway.protocols.dualpath import DualPathProtocol
from agents.gateway.protocols.sglang import SglangProtocol
from agents.gateway.protocols.vllm import VllmProtocol
from agents.gateway.serving_cluster import ServingCluster
from twin.specs.topology import InstanceSpec


class ProtocolTable:
    def __init__(self, connectors: ConnectorRegistry, side_client: HttpClient) -> None:
        self._protocols: dict[str, EngineProtocol] = {
            "vllm": VllmProtocol(side_client),
            "sglang": SglangProtocol(),
            "dualpath": DualPathProtocol(connectors, side_client),
        }

    def for_instance(self, instance: InstanceSpec) -> EngineProtocol:
        name = instance.connector or instance.engine
        assert name
        return self._protocols[name]

    def for_cluster(self, cluster: ServingCluster) -> EngineProtocol:
        # All of a cluster's instances have the same engine and connector.
        any_instance = next(iter(cluster.instances.values()))
        return self.for_instance(any_instance)
