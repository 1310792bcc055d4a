from django.db.models import QuerySet
from django.http import HttpResponse
from ninja import Body, Router, Status
from ninja.pagination import paginate

from controlplane.access.api_request import ApiRequest
from controlplane.clusters import membership, services
from controlplane.clusters.models import Cluster
from controlplane.clusters.schemas import ClusterDetail, ClusterSummary, InstanceJson, NodeJson
from controlplane.errors import Conflict, Stale
from controlplane.replies import Json
from controlplane.rest import Pagination, if_match, refusals, set_etag
from twin.control.membership import NewInstance
from twin.specs.definition import ClusterDefinition

router = Router(tags=["clusters"])


@router.get("clusters", response=list[ClusterSummary])
@paginate(Pagination, describe=services.summarise)
def list_clusters(request: ApiRequest) -> QuerySet[Cluster]:
    return services.every(request.auth)


@router.post("clusters", response={201: ClusterDetail, **refusals(Conflict)})
def create_cluster(request: ApiRequest, definition: ClusterDefinition) -> Status[ClusterDetail]:
    cluster = services.create(request.auth, definition)
    return Status(201, services.describe(cluster))


@router.get("clusters/{name}", response=ClusterDetail)
def read_cluster(request: ApiRequest, response: HttpResponse, name: str) -> ClusterDetail:
    cluster = services.get(request.auth, name, agents_too=True)
    set_etag(response, cluster.revision)
    return services.describe(cluster)


@router.put("clusters/{name}", response={200: ClusterDetail, **refusals(Stale, Conflict)})
def replace_cluster(
    request: ApiRequest, response: HttpResponse, name: str, definition: ClusterDefinition
) -> ClusterDetail:
    """Replace a cluster's definition. The answer is 412 if `If-Match` is not the current ETag."""
    cluster = services.replace(request.auth, name, definition, if_match(request))
    set_etag(response, cluster.revision)
    return services.describe(cluster)


@router.delete("clusters/{name}", response={204: None})
def delete_cluster(request: ApiRequest, name: str) -> Status[None]:
    """Delete a cluster with its policies, its telemetry and its agents' tokens. The audit log stays."""
    services.delete(request.auth, name)
    return Status(204, None)


@router.get("clusters/{name}/nodes/{part}", response=NodeJson, operation_id="read_nodes")
def read_node(request: ApiRequest, name: str, part: str) -> Json:
    return services.get_part(request.auth, name, "nodes", part)


@router.patch(
    "clusters/{name}/nodes/{part}",
    response={200: NodeJson, **refusals(Conflict)},
    operation_id="change_nodes",
)
def change_node(request: ApiRequest, name: str, part: str, changes: Body[Json]) -> Json:
    """Change the keys of a node that the body names."""
    return services.change_part(request.auth, name, "nodes", part, changes)


@router.delete("clusters/{name}/nodes/{part}", response={204: None, **refusals(Conflict)})
def remove_node(request: ApiRequest, name: str, part: str) -> Status[None]:
    """Remove a node on which no instance runs."""
    membership.remove_node(request.auth, name, part)
    return Status(204, None)


@router.post("clusters/{name}/instances", response={201: InstanceJson, **refusals(Conflict)})
def add_instance(request: ApiRequest, name: str, instance: NewInstance) -> Status[Json]:
    """Add one instance to its pool, which grows by the nodes in `new_nodes`."""
    return Status(201, membership.add_instance(request.auth, name, instance))


@router.get("clusters/{name}/instances/{part}", response=InstanceJson, operation_id="read_instances")
def read_instance(request: ApiRequest, name: str, part: str) -> Json:
    return services.get_part(request.auth, name, "instances", part)


@router.patch(
    "clusters/{name}/instances/{part}",
    response={200: InstanceJson, **refusals(Conflict)},
    operation_id="change_instances",
)
def change_instance(request: ApiRequest, name: str, part: str, changes: Body[Json]) -> Json:
    """Change the keys of an instance that the body names."""
    return services.change_part(request.auth, name, "instances", part, changes)


@router.delete("clusters/{name}/instances/{part}", response={204: None, **refusals(Conflict)})
def remove_instance(request: ApiRequest, name: str, part: str, keep_nodes: bool = False) -> Status[None]:
    """Remove one instance and, unless `keep_nodes` is set, those of its nodes on which nothing else runs."""
    membership.remove_instance(request.auth, name, part, keep_nodes)
    return Status(204, None)
