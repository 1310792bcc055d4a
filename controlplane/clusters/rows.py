"""A cluster's definition, to and from its rows."""

from collections import defaultdict
from typing import Any

from controlplane.clusters.models import Cluster, Instance, Nic, Node
from twin.scheduling.capabilities import Capabilities
from twin.schema import brief
from twin.specs import topology as specs
from twin.specs.definition import ClusterDefinition

_OPTIONS = {
    "engine",
    "bootstrap_port",
    "connector",
    "experimental_p2p_port",
    "experimental_p2p_hosts",
    "emulated",
}


def summary(cluster: Cluster) -> dict[str, Any]:
    """Its definition without nodes and instances."""
    return {
        "name": cluster.name,
        "simulated": cluster.simulated,
        "cluster": cluster.serving,
        "workload": cluster.workload,
        "slo": cluster.slo,
    } | ({"scaling": cluster.scaling} if cluster.scaling else {})


def document(cluster: Cluster) -> dict[str, Any]:
    """Its whole definition, as JSON."""
    nics = defaultdict[int, list[Any]](list)
    for node, name, role, speed in Nic.objects.filter(node__cluster=cluster).values_list(
        "node", "name", "role", "speed_bytes_per_s"
    ):
        nics[node].append({"name": name, "role": role, "speed_bytes_per_s": speed})
    return summary(cluster) | {
        "nodes": [
            {"name": node.name, "role": node.role, "nics": nics[node.pk]}
            | ({"rack": node.rack} if node.rack else {})
            for node in cluster.nodes.all()
        ],
        "instances": _instances(cluster),
    }


def abilities(cluster: Cluster) -> Capabilities:
    """Return what the cluster's declared engines can do."""
    # The rows were validated when they were stored, and a tick reads them every second.
    return Capabilities.of(specs.InstanceSpec.model_construct(**each) for each in _instances(cluster))


def _instances(cluster: Cluster) -> list[dict[str, Any]]:
    stored = cluster.instances.values("name", "role", "nodes", "tp", "dp", "ep", "url", "options")
    return [_instance(**each) for each in stored]


def _instance(url: str, options: dict[str, Any], **layout: Any) -> dict[str, Any]:
    return layout | {"url": url or None} | options


def store(cluster: Cluster, definition: ClusterDefinition) -> None:
    cluster.simulated, cluster.revision = definition.simulated, cluster.revision + 1
    cluster.serving, cluster.workload, cluster.slo = map(
        brief, (definition.cluster, definition.workload, definition.slo)
    )
    cluster.scaling = definition.scaling.model_dump(exclude_defaults=True)
    topology = definition.topology()
    cluster.drained = sorted({node.name for node in topology.nodes}.intersection(cluster.drained))
    cluster.save()
    cluster.nodes.all().delete()
    cluster.instances.all().delete()
    rows = Node.objects.bulk_create(
        Node(cluster=cluster, name=node.name, role=node.role, rack=node.rack or "") for node in topology.nodes
    )
    Nic.objects.bulk_create(
        Nic(node=row, **dict(nic))
        for row, node in zip(rows, topology.nodes, strict=True)
        for nic in node.nics
    )
    Instance.objects.bulk_create(
        Instance(
            cluster=cluster,
            options=instance.model_dump(mode="json", include=_OPTIONS, exclude_none=True),
            **instance.model_dump(exclude=_OPTIONS) | {"url": instance.url or ""},
        )
        for instance in topology.instances
    )
