"""This module lists the web process's routes. A path that is not listed belongs to the dashboard."""

from typing import Any

from channels.sessions import CookieMiddleware
from django.urls import path, re_path

from controlplane import health
from controlplane.access.views import SignIn, SignOut, follow_login_link
from controlplane.api import api, docs_asset, unknown_route
from controlplane.metrics import metrics
from controlplane.sockets.agent import AgentSocket
from controlplane.sockets.base import Socket
from controlplane.sockets.browser import BrowserSocket
from controlplane.whatif.views import download_deployment, upload_trace
from dashboard.cluster.push import live_update
from dashboard.views import alerts_label, asset, dashboard, session
from twin.specs.messages import SOCKET_PATH

handler500 = health.server_error
urlpatterns = [
    path("api/v1/", api.urls),
    re_path("^api/", unknown_route),
    path("healthz", health.alive),
    path("readyz", health.ready),
    path("metrics", metrics),
    re_path(r"^static/(?P<name>ninja/[\w-]+\.(?:js|css|png|svg))$", docs_asset),
    path("login", SignIn.as_view()),
    path("login/<secret>", follow_login_link),
    path("logout", SignOut.as_view()),
    path("session", session),
    path("alerts-label", alerts_label),
    re_path(r"^assets/[\w-]+\.(?:css|js)$", asset),
    path("traces", upload_trace),
    path("simulations/<int:number>/choices/<int:position>/deployment", download_deployment),
    re_path("", dashboard),
]

_sockets: dict[str, Any] = {
    f"^{SOCKET_PATH}$": AgentSocket.as_asgi(),
    "^ws/clusters/(?P<name>[^/]+)$": CookieMiddleware(BrowserSocket.as_asgi(render=live_update)),
    # Any other path is refused.
    "": Socket.as_asgi(),
}
socket_urlpatterns: list[Any] = [re_path(pattern, application) for pattern, application in _sockets.items()]
