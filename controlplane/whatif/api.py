from typing import Annotated, Any

from django.db.models import QuerySet
from django.http import HttpResponse, StreamingHttpResponse
from ninja import Header, Router, Status
from ninja.pagination import paginate

from controlplane.access.api_request import ApiRequest
from controlplane.errors import Conflict, NotFound
from controlplane.rest import ZIP, Pagination, refusals, streamed_download
from controlplane.whatif import choices, services, stored_request, uploads
from controlplane.whatif.models import Simulation, Trace
from controlplane.whatif.schemas import (
    CreatedCluster,
    EndedSimulation,
    NewCluster,
    SimulationSummary,
    UploadedTrace,
)
from twin.reporting.exports import MEDIA_TYPES, ExportFormat, export
from twin.specs.simulation_request import SimulationRequest

router = Router(tags=["simulations"])

_TEXT = {"schema": {"type": "string"}}
_ALSO_REPLIES_WITH_TEXT = {"responses": {200: {"content": {"text/csv": _TEXT, "text/html": _TEXT}}}}
_FILE = {"schema": {"type": "string", "format": "binary"}}
_TAKES_A_FILE: dict[str, Any] = {"requestBody": {"content": {"application/octet-stream": _FILE}}}


@router.get("simulations", response=list[SimulationSummary])
@paginate(Pagination, describe=services.summarise)
def list_simulations(request: ApiRequest) -> QuerySet[Simulation]:
    """List the what-ifs and plans, newest first."""
    return services.all_simulations(request.auth)


@router.post("simulations", response={202: SimulationSummary, **refusals(NotFound)})
def start_simulation(
    request: ApiRequest,
    body: SimulationRequest,
    once: Annotated[str | None, Header(alias="Idempotency-Key", max_length=200)] = None,
) -> Status[SimulationSummary]:
    """Start a what-if or, with `plan`, the planner. Poll it until `state` is done, failed or cancelled.

    A request that is sent again with the same `Idempotency-Key` gets the first one's simulation.
    """
    return Status(202, services.start(request.auth, body, once))


@router.get("simulations/{int:number}", response=EndedSimulation | SimulationSummary)
def read_simulation(request: ApiRequest, number: int) -> EndedSimulation | SimulationSummary:
    """Return the simulation's state and progress and, once it has ended, its input, version and results."""
    return services.read(request.auth, number)


@router.get(
    "simulations/{int:number}/export",
    response={200: EndedSimulation, **refusals(Conflict)},
    openapi_extra=_ALSO_REPLIES_WITH_TEXT,
)
def export_simulation(request: ApiRequest, number: int, format: ExportFormat = "json") -> HttpResponse:
    """Download the result of a simulation that has ended. The HTML report is one self-contained file."""
    content = export(services.read_result(request.auth, number), format)
    headers = {"Content-Disposition": f'attachment; filename="simulation-{number}.{format}"'}
    return HttpResponse(content, content_type=MEDIA_TYPES[format], headers=headers)


@router.get("simulations/{int:number}/request", response=SimulationRequest)
def read_simulation_request(request: ApiRequest, number: int) -> HttpResponse:
    """Return the request as it was asked. Change it and post it to `simulations` to run it again."""
    asked = services.read_request(request.auth, number)
    return HttpResponse(stored_request.as_text(asked), content_type=MEDIA_TYPES["json"])


@router.get(
    "simulations/{int:number}/choices/{int:position}/deployment",
    response={200: None, **refusals(Conflict)},
    openapi_extra={"responses": {200: {"content": {ZIP: _FILE}}}},
)
def download_deployment(request: ApiRequest, number: int, position: int) -> StreamingHttpResponse:
    """Download a zip of the files that deploy one row of the result, counted from 0, with its trace."""
    download = choices.deployment(request.auth, number, position)
    return streamed_download(request, download.file_name, download.content)


@router.post(
    "simulations/{int:number}/choices/{int:position}/cluster",
    response={201: CreatedCluster, **refusals(Conflict)},
)
def create_cluster_from_choice(
    request: ApiRequest, number: int, position: int, body: NewCluster
) -> Status[CreatedCluster]:
    """Create a cluster with the pools, the policy and the SLO of one row of the result, counted from 0."""
    return Status(201, choices.create_cluster(request.auth, number, position, body))


@router.post("simulations/{int:number}/cancel", response=SimulationSummary)
def cancel_simulation(request: ApiRequest, number: int) -> SimulationSummary:
    """Stop the simulation's unfinished runs. The runs that have finished are kept."""
    return services.cancel(request.auth, number)


@router.delete("simulations/{int:number}", response={204: None})
def delete_simulation(request: ApiRequest, number: int) -> Status[None]:
    """Delete the simulation and its results, and stop any of its runs that are under way."""
    services.delete(request.auth, number)
    return Status(204, None)


@router.get("traces", response=list[UploadedTrace])
@paginate(Pagination, describe=uploads.describe)
def list_traces(request: ApiRequest) -> QuerySet[Trace]:
    """List the uploaded traces, newest first. One that no simulation uses is deleted after a day."""
    return uploads.every(request.auth)


@router.post("traces", response={201: UploadedTrace}, openapi_extra=_TAKES_A_FILE)
def upload_trace(request: ApiRequest, name: str = "") -> Status[UploadedTrace]:
    """Store the body as a trace, plain or gzipped. Give the reply's id to a simulation as `trace`."""
    return Status(201, uploads.store(request.auth, name, request))
