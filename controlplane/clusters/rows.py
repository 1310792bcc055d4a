"""This module stores a cluster's definition as database rows, and reads it back."""

from collections import defaultdict

from controlplane.clusters.models import Cluster, Instance, Nic, Node
from controlplane.replies import Json
from twin.control.adoption import Intent
from twin.control.drains import Drains
from twin.scheduling.capabilities import Capabilities
from twin.schema import brief
from twin.specs.definition import ClusterDefinition
from twin.specs.policy import Policy
from twin.specs.roles import ROLES
from twin.specs.topology import InstanceSpec, NodeSpec, Topology
from twin.specs.workload import Workload, WorkloadClass

_INSTANCE_COLUMNS = ("name", "role", "nodes", "tp", "dp", "ep", "url")
"""Every other field of an InstanceSpec is stored in the column `options`, if it is set."""


def definition(cluster: Cluster) -> ClusterDefinition:
    """Return the cluster's whole definition, with the nodes and instances that are stored."""
    return ClusterDefinition.model_validate(document(cluster))


def definition_without_topology(cluster: Cluster) -> ClusterDefinition:
    """Return the cluster's definition without its stored nodes and instances. This makes no query."""
    return ClusterDefinition.model_validate(summary(cluster))


def intent(cluster: Cluster) -> Intent:
    """Return what the cluster serves, or is to serve."""
    if cluster.serving:
        return Intent(cluster=cluster.serving)
    return Intent.model_validate(cluster.intended or {})


def keep_intent(cluster: Cluster, intended: Intent) -> None:
    cluster.intended = brief(intended)
    cluster.save(update_fields=["intended"])


def stored_policy(cluster: Cluster) -> Policy:
    """Return the policy of the cluster's latest revision."""
    return Policy.model_validate(cluster.policies.latest().policy)


def capabilities(cluster: Cluster) -> Capabilities:
    """Return what the cluster's declared engines can do."""
    return Capabilities.of(instances(cluster))


def instances(cluster: Cluster) -> list[InstanceSpec]:
    # The rows were validated when they were stored, and a tick reads them every second.
    return [InstanceSpec.model_construct(**instance) for instance in _instances(cluster)]


def summary(cluster: Cluster) -> Json:
    """Return the definition as JSON, without nodes and instances. Presets stay unexpanded, for editing."""
    fields = {
        "name": cluster.name,
        "simulated": cluster.simulated,
        "cluster": cluster.serving,
        "workload": cluster.workload,
        "slo": cluster.slo,
    }
    if cluster.scaling:
        fields["scaling"] = cluster.scaling
    return fields


def document(cluster: Cluster) -> Json:
    """Return the whole definition as JSON. Presets stay unexpanded, for editing."""
    return summary(cluster) | {"nodes": _nodes(cluster), "instances": _instances(cluster)}


def _nodes(cluster: Cluster) -> list[Json]:
    nics_by_node = defaultdict[int, list[Json]](list)
    nics = Nic.objects.filter(node__cluster=cluster).values_list("node", "name", "role", "speed_bytes_per_s")
    for node_id, name, role, speed in nics:
        nics_by_node[node_id].append({"name": name, "role": role, "speed_bytes_per_s": speed})

    nodes = []
    for row in cluster.nodes.all():
        node: Json = {"name": row.name, "role": row.role, "nics": nics_by_node[row.pk]}
        if row.rack:
            node["rack"] = row.rack
        nodes.append(node)
    return nodes


def _instances(cluster: Cluster) -> list[Json]:
    instances = []
    for row in cluster.instances.values(*_INSTANCE_COLUMNS, "options"):
        instance: Json = dict(row)
        instance["url"] = instance["url"] or None
        options = instance.pop("options")
        instances.append(instance | options)
    return instances


def store(cluster: Cluster, new: ClusterDefinition) -> None:
    """Save a definition as the cluster's next revision. The caller holds a transaction."""
    topology = new.topology()
    drains = drains_after(cluster, topology)

    cluster.revision += 1
    cluster.simulated = new.simulated
    cluster.serving = _without_absent_pools(brief(new.cluster)) if new.cluster else None
    cluster.workload = _workload_json(new.workload) if new.workload else None
    cluster.slo = brief(new.slo)
    cluster.scaling = new.scaling.model_dump(exclude_defaults=True)
    cluster.drained = list(drains.nodes)
    cluster.drained_instances = list(drains.instances)
    if new.cluster:
        cluster.intended = None
    cluster.save()

    _replace_nodes(cluster, topology.nodes)
    _replace_instances(cluster, topology.instances)


def drains_after(cluster: Cluster, topology: Topology) -> Drains:
    """Return the drains that outlast a change of topology. A node that was only found keeps its drain."""
    removed_nodes = set(cluster.nodes.values_list("name", flat=True)) if cluster.drained else set()
    removed_nodes -= {node.name for node in topology.nodes}
    instance_names = {instance.name for instance in topology.instances}
    return Drains(
        nodes=tuple(name for name in cluster.drained if name not in removed_nodes),
        instances=tuple(name for name in cluster.drained_instances if name in instance_names),
    )


def _without_absent_pools(spec: Json) -> Json:
    return {key: value for key, value in spec.items() if key not in ROLES or value is not None}


def _workload_json(workload: Workload) -> Json:
    """Leave out the keys that have no effect, so that nobody is tempted to edit them."""
    whole: Json = brief(workload)
    return {"classes": [_class_json(each) for each in workload.classes]} if workload.classes else whole


def _class_json(workload_class: WorkloadClass) -> Json:
    whole: Json = brief(workload_class)
    if workload_class.has_source:
        return whole
    return {key: value for key, value in whole.items() if key not in Workload.model_fields}


def _replace_nodes(cluster: Cluster, nodes: tuple[NodeSpec, ...]) -> None:
    cluster.nodes.all().delete()
    node_rows = Node.objects.bulk_create(
        Node(cluster=cluster, name=node.name, role=node.role, rack=node.rack or "") for node in nodes
    )
    nic_rows = []
    for node_row, node in zip(node_rows, nodes, strict=True):
        for nic in node.nics:
            nic_rows.append(
                Nic(node=node_row, name=nic.name, role=nic.role, speed_bytes_per_s=nic.speed_bytes_per_s)
            )
    Nic.objects.bulk_create(nic_rows)


def _replace_instances(cluster: Cluster, instances: tuple[InstanceSpec, ...]) -> None:
    cluster.instances.all().delete()
    Instance.objects.bulk_create(_instance_row(cluster, instance) for instance in instances)


def _instance_row(cluster: Cluster, instance: InstanceSpec) -> Instance:
    return Instance(
        cluster=cluster,
        name=instance.name,
        role=instance.role,
        nodes=list(instance.nodes),
        tp=instance.tp,
        dp=instance.dp,
        ep=instance.ep,
        url=instance.url or "",
        options=instance.model_dump(mode="json", exclude=set(_INSTANCE_COLUMNS), exclude_none=True),
    )
