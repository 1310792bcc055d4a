from typing import Literal

from django.http import HttpResponse
from ninja import Query, Router, Status

from controlplane.errors import Conflict
from controlplane.rest import ApiRequest, Json, Page, Paging, page
from controlplane.whatif import services, uploads
from twin.reporting.exports import MEDIA_TYPES, export
from twin.specs.simulation_request import SimulationRequest

router = Router(tags=["simulations"])
_FILE = {
    "requestBody": {
        "content": {"application/octet-stream": {"schema": {"type": "string", "format": "binary"}}}
    }
}


@router.get("simulations", response=Page)
def list_simulations(request: ApiRequest, paging: Query[Paging]) -> Page:
    """Newest first."""
    return page(services.every(request.auth), paging, services.summary)


@router.post("simulations", response={202: Json})
def start_simulation(request: ApiRequest, question: SimulationRequest) -> Status[Json]:
    """A what-if or, with `plan`, the planner. Poll its id until `state` is done, failed or cancelled."""
    return Status(202, services.start(request.auth, question))


@router.get("simulations/{int:number}", response=Json)
def read_simulation(request: ApiRequest, number: int) -> Json:
    """Its state and progress. Once it has ended, also its input, version and results."""
    return services.document(request.auth, number)


@router.get("simulations/{int:number}/export")
def export_simulation(
    request: ApiRequest, number: int, format: Literal["json", "csv", "html"] = "json"
) -> HttpResponse:
    document = services.document(request.auth, number)
    if "input" not in document:
        raise Conflict(f"simulation {number} is {document['state']}; export it once it has ended")
    download = {"Content-Disposition": f'attachment; filename="simulation-{number}.{format}"'}
    return HttpResponse(export(document, format), content_type=MEDIA_TYPES[format], headers=download)


@router.post("simulations/{int:number}/cancel", response=Json)
def cancel_simulation(request: ApiRequest, number: int) -> Json:
    return services.cancel(request.auth, number)


@router.delete("simulations/{int:number}", response={204: None})
def delete_simulation(request: ApiRequest, number: int) -> Status[None]:
    services.delete(request.auth, number)
    return Status(204, None)


@router.post("traces", response={201: Json}, openapi_extra=_FILE)
def upload_trace(request: ApiRequest, name: str = "") -> Status[Json]:
    """The body is the file, plain or gzipped. Give its id to a simulation as `trace`."""
    return Status(201, services.describe_trace(uploads.store(request.auth, name, request.body)))
