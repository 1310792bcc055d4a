"""A signed-in browser sends traces here. It has a session and a CSRF token, where the API takes a bearer."""

from http import HTTPStatus

from django.http import HttpRequest, HttpResponse, JsonResponse
from django.views.decorators.http import require_POST

from controlplane.access.actors import actor_for
from controlplane.errors import Refusal
from controlplane.rest import failure
from controlplane.whatif import uploads

SIGNED_OUT = "you are signed out; sign in, and upload the trace again"


@require_POST
def upload_trace(request: HttpRequest) -> HttpResponse:
    """Store the body as a trace with the query's `name`, and reply as the API's `traces` does."""
    if not request.user.is_authenticated:
        return failure(HTTPStatus.UNAUTHORIZED, SIGNED_OUT)
    try:
        trace = uploads.store(actor_for(request.user), request.GET.get("name", ""), request)
    except Refusal as refusal:
        return failure(refusal.status, str(refusal))
    return JsonResponse(trace.model_dump(mode="json"), status=HTTPStatus.CREATED)
