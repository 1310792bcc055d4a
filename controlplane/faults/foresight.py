"""A fault in a part that has room to spare changes nothing, and whoever injects one is told so."""

from controlplane.clusters import rows
from controlplane.clusters.models import Cluster
from twin.specs.fault import Fault
from twin.telemetry.cluster_state import Status
from twin.units import size


def why_it_may_not_show(fault: Fault, cluster: Cluster, status: Status) -> str | None:
    """Return a sentence if the cluster, as it is now, makes too little use of what the fault slows."""
    if fault.kind == "store":
        return _store_has_room(fault, cluster, status)
    is_a_slow_nic = fault.kind == "nic" and fault.speed
    if is_a_slow_nic and any(node.name == fault.node and node.read_bytes_per_s == 0 for node in status.nodes):
        return f"{fault.node} reads nothing at present, so this may not show."
    return None


def _store_has_room(fault: Fault, cluster: Cluster, status: Status) -> str | None:
    spec = rows.definition_without_topology(cluster).cluster
    assert spec
    assert spec.store
    assert fault.speed
    left_bytes_per_s = fault.speed * spec.store.gb_per_s * 1e9
    reads = status.read_bytes_per_s.known().values()
    if not reads or sum(reads) >= left_bytes_per_s:
        return None
    return (
        f"The store still gives {size(left_bytes_per_s, '/s')}, and the cluster reads "
        f"{size(sum(reads), '/s')}, so this may not show."
    )
