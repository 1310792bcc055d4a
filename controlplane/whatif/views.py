"""A signed-in browser sends and fetches large files here. It has a session, where the API takes a token."""

from http import HTTPStatus

from django.contrib.auth.decorators import login_required
from django.http import HttpRequest, HttpResponse, HttpResponseBase, JsonResponse
from django.views.decorators.http import require_GET, require_POST

from controlplane.access.actors import actor_for
from controlplane.errors import Refusal
from controlplane.rest import failure, streamed_download
from controlplane.whatif import choices, uploads
from twin.errors import InputError

SIGNED_OUT = "you are signed out; sign in, and upload the trace again"


@require_POST
def upload_trace(request: HttpRequest) -> HttpResponse:
    """Store the body as a trace with the query's `name`, and reply as the API's `traces` does.

    A file that is no trace gets 200 with the cause. The form expects that, so it is no error for the
    browser to log.
    """
    if not request.user.is_authenticated:
        return failure(HTTPStatus.UNAUTHORIZED, SIGNED_OUT)
    try:
        trace = uploads.store(actor_for(request.user), request.GET.get("name", ""), request)
    except Refusal as refusal:
        is_no_trace = refusal.status == HTTPStatus.UNPROCESSABLE_ENTITY
        return failure(HTTPStatus.OK if is_no_trace else refusal.status, str(refusal))
    return JsonResponse(trace.model_dump(mode="json"), status=HTTPStatus.CREATED)


@require_GET
@login_required
def download_deployment(request: HttpRequest, number: int, position: int) -> HttpResponseBase:
    try:
        download = choices.deployment(actor_for(request.user), number, position)
    except InputError as error:
        return failure(error.status if isinstance(error, Refusal) else Refusal.status, str(error))
    return streamed_download(request, download.file_name, download.content)
