"""An ordinary Django view serves Dash, so that Django's login, CSRF check and ORM apply to it."""

from io import BytesIO

from django.contrib.auth.decorators import login_required
from django.http import HttpRequest, HttpResponse, JsonResponse
from django.middleware.csrf import get_token
from django.views.decorators.cache import never_cache
from django.views.decorators.http import require_safe
from werkzeug.wrappers import Response

from controlplane.access.actors import actor_for
from controlplane.access.views import note_ended_session
from dashboard import context, top_bar
from dashboard.app import app

CALLBACK_PATH = "/_dash-update-component"


def dashboard(request: HttpRequest) -> HttpResponse:
    if request.path == CALLBACK_PATH and not request.user.is_authenticated:
        # Dash would follow a redirect and read the sign-in page as JSON. This reply reloads the page instead.
        reply = {"multi": True, "response": {}, "sideUpdate": {"session-ended": {"data": True}}}
        return note_ended_session(JsonResponse(reply))
    return _signed_in_dashboard(request)


@login_required
def _signed_in_dashboard(request: HttpRequest) -> HttpResponse:
    context.actor.set(actor_for(request.user))
    context.csrf_token.set(get_token(request))
    context.origin.set(f"{request.scheme}://{request.get_host()}")
    context.request.set(request)
    return _pass_to_dash(request)


@require_safe
def asset(request: HttpRequest) -> HttpResponse:
    """Serve a style sheet or a script to anyone, since the sign-in page needs some and none holds data."""
    return _pass_to_dash(request)


def _pass_to_dash(request: HttpRequest) -> HttpResponse:
    environ = request.META | {
        # WSGI carries a path's UTF-8 bytes as Latin-1 text.
        "PATH_INFO": request.path_info.encode().decode("latin-1"),
        "wsgi.input": BytesIO(request.body),
        "wsgi.url_scheme": request.scheme,
    }
    response = Response.from_app(app.server, environ)
    return HttpResponse(response.get_data(), status=response.status_code, headers=dict(response.headers))


def session(request: HttpRequest) -> HttpResponse:
    """Tell an open page whether its user is still signed in. assets/live.js asks every few seconds."""
    if request.user.is_authenticated:
        return HttpResponse(status=204)
    return note_ended_session(HttpResponse(status=401))


@never_cache
def alerts_label(request: HttpRequest) -> HttpResponse:
    """Give an open page the top bar's count of alerts. assets/alert_count.js asks every few seconds."""
    if not request.user.is_authenticated:
        return HttpResponse(status=204)
    return HttpResponse(top_bar.alerts_label(actor_for(request.user)), content_type="text/plain")
