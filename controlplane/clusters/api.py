from django.http import HttpResponse
from ninja import Body, Query, Router, Status

from controlplane.clusters import rows, services
from controlplane.clusters.services import Parts
from controlplane.rest import ApiRequest, Json, Page, Paging, if_match, page, set_etag
from twin.specs.definition import ClusterDefinition

router = Router(tags=["clusters"])


@router.get("clusters", response=Page)
def list_clusters(request: ApiRequest, paging: Query[Paging]) -> Page:
    return page(services.every(request.auth), paging, rows.summary)


@router.post("clusters", response={201: Json})
def create_cluster(request: ApiRequest, definition: ClusterDefinition) -> Status[Json]:
    return Status(201, rows.document(services.create(request.auth, definition)))


@router.get("clusters/{name}", response=Json)
def read_cluster(request: ApiRequest, response: HttpResponse, name: str) -> Json:
    cluster = services.get(request.auth, name, agents_too=True)
    set_etag(response, cluster.revision)
    return rows.document(cluster)


@router.put("clusters/{name}", response=Json)
def replace_cluster(
    request: ApiRequest, response: HttpResponse, name: str, definition: ClusterDefinition
) -> Json:
    """Answers 412 if `If-Match` is not the current ETag."""
    cluster = services.replace(request.auth, name, definition, if_match(request))
    set_etag(response, cluster.revision)
    return rows.document(cluster)


@router.delete("clusters/{name}", response={204: None})
def delete_cluster(request: ApiRequest, name: str) -> Status[None]:
    """With its policies, telemetry and agents' tokens. The audit log stays."""
    services.delete(request.auth, name)
    return Status(204, None)


def _add_routes_for(parts: Parts) -> None:
    path = f"clusters/{{name}}/{parts}/{{part}}"

    @router.get(path, response=Json, operation_id=f"read_{parts}", summary=f"Read one of the {parts}")
    def read(request: ApiRequest, name: str, part: str) -> Json:
        return services.part(services.get(request.auth, name, agents_too=True), parts, part)

    @router.patch(
        path, response=Json, operation_id=f"change_{parts}", summary=f"Change keys of one of the {parts}"
    )
    def change(request: ApiRequest, name: str, part: str, changes: Body[Json]) -> Json:
        return services.change_part(request.auth, name, parts, part, changes)


_add_routes_for("nodes")
_add_routes_for("instances")
