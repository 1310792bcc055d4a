"""The map of a cluster's nodes: a tile for each, grouped by rack and NVLink domain."""

from collections import Counter, defaultdict
from collections.abc import Sequence
from statistics import fmean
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
    instances: list[str] = []
    """These instances are declared to run on the node."""

    def group_title(self) -> str:
        domain = f"NVLink domain {self.nvlink_domain}" if self.nvlink_domain else "NVLink within each node"
        return f"Rack {self.rack}, {domain}" if self.rack else domain


def locate_nodes(definition: ClusterDefinition, reported: Sequence[NodeSample]) -> dict[str, NodeLocation]:
    """Return each node's location. A reported NVLink domain overrides the one that hardware implies."""
    locations = {}
    for index, node in enumerate(definition.nodes):
        domain = _implied_domain(definition, node.role, index)
        locations[node.name] = NodeLocation(role=node.role, rack=node.rack or domain, nvlink_domain=domain)
    for instance in definition.instances:
        for name in instance.nodes:
            locations[name].instances.append(instance.name)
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
    # A node may be silent and undeclared, or be known only by its drain.
    all_locations = {name: NodeLocation(role=view.role) for name, view in views.items()} | locations
    all_locations |= {name: NodeLocation(role=None) for name in status.drained if name not in all_locations}
    if not all_locations:
        return [
            placeholder("No node is declared, and none has reported. Connect an agent to see its node here.")
        ]

    if status.shape.has_store:
        utilisations = {name: view.storage_nic_use for name, view in views.items()}
    else:
        utilisations = _kv_usage_by_node(all_locations, status)
    tiles_by_group = defaultdict[str, list[dcc.Link]](list)
    for name, location in all_locations.items():
        tile = _node_tile(status, name, location, views.get(name), utilisations.get(name))
        tiles_by_group[location.group_title()].append(tile)
    return [
        html.Div([html.H3(title), html.Div(tiles, className="nodes")], className="rack")
        for title, tiles in tiles_by_group.items()
    ]


def _kv_usage_by_node(locations: dict[str, NodeLocation], status: ClusterStatus) -> dict[str, float | None]:
    """Return the mean of the instances that a node's own agent reports, or else of those declared on it."""
    usage_by_name = {each.name: each.kv_usage for each in status.instances if each.kv_usage is not None}
    names_by_source = defaultdict[str, list[str]](list)
    for instance in status.instances:
        names_by_source[instance.source].append(instance.name)
    nodes_per_source = Counter(node.source for node in status.nodes)
    own_instances = {
        node.name: names_by_source[node.source] for node in status.nodes if nodes_per_source[node.source] == 1
    }
    usage_by_node: dict[str, float | None] = {}
    for node_name, location in locations.items():
        names = own_instances.get(node_name) or location.instances
        usage = [usage_by_name[name] for name in names if name in usage_by_name]
        usage_by_node[node_name] = fmean(usage) if usage else None
    return usage_by_node


def _node_tile(
    status: ClusterStatus, name: str, location: NodeLocation, view: NodeView | None, utilisation: float | None
) -> dcc.Link:
    role = location.role
    # The engines may be watched from elsewhere, in a cluster where no host has an agent.
    needs_no_agent = bool(status.instances) and not status.nodes
    problem = _drain_state(status, name, location) or (None if needs_no_agent else _problem(view))
    classes = ["node", role, "unhealthy" if problem else None]
    text = f"{name}\n{role or 'colocated'}, {problem or share(utilisation)}"
    return dcc.Link(
        text,
        title=text,  # A tile is too narrow for the longer states.
        href=f"/clusters/{status.cluster}/nodes/{name}",
        className=" ".join(filter(None, classes)),
        style={"--use": f"{utilisation or 0:.0%}"},
    )


def _drain_state(status: ClusterStatus, name: str, location: NodeLocation) -> str | None:
    if name in status.drained:
        return "drained"
    drained = [each for each in location.instances if each in status.drained_instances]
    return f"{len(drained)} drained" if drained else None


def _problem(view: NodeView | None) -> str | None:
    if view is None:
        return "not reporting"
    if view.stale:
        return "stale"
    if view.link_faults or view.failed_collectors:
        return "faulty"
    return None
