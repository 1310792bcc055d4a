"""RoCE is configured on a kernel interface. This module finds the ones that belong to compute NICs."""

from twin.specs.sample import NodeSample

_IPOIB_PREFIX = "ib"
"""The kernel gives this prefix to an InfiniBand port's interface, which takes no RoCE settings."""


def compute_interfaces(node: NodeSample) -> list[str]:
    """Return the host's Ethernet interfaces that carry the compute network. A bond's are its members."""
    compute = {nic.name for nic in node.nics if nic.role == "compute"}
    bonds_or_ports = {nic.part_of for nic in node.nics}
    parents = {nic.name: nic.part_of for nic in node.nics}
    interfaces = []
    for name, parent in parents.items():
        is_for_compute = not compute.isdisjoint([name, parent, parents.get(parent or "")])
        is_rdma_port = "/" in name
        if is_for_compute and not (is_rdma_port or name in bonds_or_ports or name.startswith(_IPOIB_PREFIX)):
            interfaces.append(name)
    return sorted(interfaces)
