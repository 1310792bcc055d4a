"""These functions read from the database what has been declared of a cluster, for reading its telemetry."""

from functools import lru_cache
from typing import cast

import orjson

from controlplane.clusters import rows
from controlplane.clusters.models import Cluster
from twin.control.declaration import declaration_of
from twin.specs.definition import ClusterDefinition
from twin.specs.roles import Role
from twin.telemetry.declaration import Declaration
from twin.telemetry.interpretation import DeclaredRoles
from twin.telemetry.roster import Roster


def declaration(cluster: Cluster) -> Declaration:
    """Return the cluster's declaration. This makes no query."""
    return _declaration_of(orjson.dumps(rows.summary(cluster)))


@lru_cache(maxsize=512)
def _declaration_of(summary_json: bytes) -> Declaration:
    return declaration_of(ClusterDefinition.model_validate(orjson.loads(summary_json)))


def declared_roles(cluster: Cluster) -> DeclaredRoles:
    nodes = cluster.nodes.values_list("name", "role")
    instances = cluster.instances.values_list("name", "role")
    return DeclaredRoles(cast(dict[str, Role], dict(nodes)), cast(dict[str, Role], dict(instances)))


def roster_after(old: Roster, cluster: Cluster) -> Roster:
    """Return the cluster's roster. This makes no query unless its definition has changed since `old`."""
    roster = old
    if old.revision != cluster.revision:
        nodes = frozenset(cluster.nodes.values_list("name", flat=True))
        roster = old.redeclared(cluster.revision, nodes, dict(cluster.instances.values_list("name", "nodes")))
        roster.follows_pods = cluster.follows_pods()
    drains = {
        "drained_nodes": frozenset(cluster.drained),
        "drained_instances": frozenset(cluster.drained_instances),
    }
    return roster.model_copy(update=drains)
