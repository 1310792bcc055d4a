from django.db.models import QuerySet
from django.http import HttpResponse
from ninja import Body, Router, Status
from ninja.pagination import paginate

from controlplane.access.api_request import ApiRequest
from controlplane.clusters import services
from controlplane.clusters.models import Cluster
from controlplane.clusters.schemas import ClusterDetail, ClusterSummary, InstanceJson, NodeJson
from controlplane.errors import Conflict, Stale
from controlplane.replies import Json
from controlplane.rest import Pagination, if_match, refusals, set_etag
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


@router.put("clusters/{name}", response={200: ClusterDetail, **refusals(Stale)})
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


@router.patch("clusters/{name}/nodes/{part}", response=NodeJson, operation_id="change_nodes")
def change_node(request: ApiRequest, name: str, part: str, changes: Body[Json]) -> Json:
    """Change the keys of a node that the body names."""
    return services.change_part(request.auth, name, "nodes", part, changes)


@router.get("clusters/{name}/instances/{part}", response=InstanceJson, operation_id="read_instances")
def read_instance(request: ApiRequest, name: str, part: str) -> Json:
    return services.get_part(request.auth, name, "instances", part)


@router.patch("clusters/{name}/instances/{part}", response=InstanceJson, operation_id="change_instances")
def change_instance(request: ApiRequest, name: str, part: str, changes: Body[Json]) -> Json:
    """Change the keys of an instance that the body names."""
    return services.change_part(request.auth, name, "instances", part, changes)
