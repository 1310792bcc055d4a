"""The map of a cluster's nodes: a tile for each, grouped by rack and NVLink domain."""

from collections import defaultdict
from collections.abc import Sequence
from typing import Any

from dash import dcc, html
from pydantic import BaseModel

from controlplane.telemetry.schemas import ClusterStatus
from dashboard.widgets import placeholder
from twin.specs.definition import ClusterDefinition
from twin.specs.roles import Role
from twin.specs.sample import NodeSample
from twin.telemetry.views import NodeView
from twin.units import share


class NodeLocation(BaseModel):
    role: Role | None
    rack: str | None = None
    nvlink_domain: str | None = None
    """The domain is None if NVLink does not leave the node."""

    def group_title(self) -> str:
        domain = f"NVLink domain {self.nvlink_domain}" if self.nvlink_domain else "NVLink within each node"
        return f"Rack {self.rack}, {domain}" if self.rack else domain


def locate_nodes(definition: ClusterDefinition, reported: Sequence[NodeSample]) -> dict[str, NodeLocation]:
    """Return each node's location. A reported NVLink domain overrides the one that hardware implies."""
    locations = {}
    for index, node in enumerate(definition.nodes):
        domain = _implied_domain(definition, node.role, index)
        locations[node.name] = NodeLocation(role=node.role, rack=node.rack or domain, nvlink_domain=domain)
    for sample in reported:
        location = locations.setdefault(sample.name, NodeLocation(role=sample.role))
        reported_domains = (gpu.nvlink_domain for gpu in sample.gpus if gpu.nvlink_domain)
        location.nvlink_domain = next(reported_domains, location.nvlink_domain)
    return locations


def _implied_domain(definition: ClusterDefinition, role: Role, node_index: int) -> str | None:
    """Number the domains on the assumption that the declared nodes fill them in order."""
    if definition.cluster is None:
        return None
    hardware = definition.cluster.pools[role].hardware
    nodes_per_domain = hardware.nvlink_domain_gpus // hardware.gpus
    return str(node_index // nodes_per_domain) if nodes_per_domain > 1 else None


def node_map(locations: dict[str, NodeLocation], status: ClusterStatus) -> list[Any]:
    views = {view.name: view for view in status.nodes}
    # A node may have begun to report since the locations were worked out.
    all_locations = {name: NodeLocation(role=view.role) for name, view in views.items()} | locations
    if not all_locations:
        return [
            placeholder("No node is declared, and none has reported. Connect an agent to see its node here.")
        ]

    tiles_by_group = defaultdict[str, list[dcc.Link]](list)
    for name, location in all_locations.items():
        tiles_by_group[location.group_title()].append(
            _node_tile(status, name, location.role, views.get(name))
        )
    return [
        html.Div([html.H3(title), html.Div(tiles, className="nodes")], className="rack")
        for title, tiles in tiles_by_group.items()
    ]


def _node_tile(status: ClusterStatus, name: str, role: Role | None, view: NodeView | None) -> dcc.Link:
    utilisation = view.storage_nic_use if view else None
    problem = "drained" if name in status.drained else _problem(view)
    classes = ["node", role, "unhealthy" if problem else None]
    return dcc.Link(
        f"{name}\n{role or 'no role'}, {problem or share(utilisation)}",
        href=f"/clusters/{status.cluster}/nodes/{name}",
        className=" ".join(filter(None, classes)),
        style={"--use": f"{utilisation or 0:.0%}"},
    )


def _problem(view: NodeView | None) -> str | None:
    if view is None:
        return "not reporting"
    if view.stale:
        return "stale"
    if view.link_faults or view.failed_collectors:
        return "faulty"
    return None
