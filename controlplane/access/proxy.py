"""Middleware that believes a trusted proxy's headers, and nobody else's."""

from ipaddress import ip_address

from django.conf import settings
from django.contrib.auth import login, logout
from django.contrib.auth.models import User
from django.http import HttpRequest, HttpResponse

from controlplane.access import users
from controlplane.access.actors import RANKS, Actor, actor_for
from controlplane.errors import Refusal
from controlplane.rest import View, failure

_PROXY = Actor("single sign-on", "admin")
_TRUSTED = "twinpath.from_trusted_proxy"


def client_address(view: View) -> View:
    """The client is the last hop that is not a trusted proxy. Logins are throttled by its address."""

    def middleware(request: HttpRequest) -> HttpResponse:
        meta = request.META
        meta[_TRUSTED] = _is_trusted(meta.get("REMOTE_ADDR", ""))
        if meta[_TRUSTED]:
            for hop in reversed(meta.get("HTTP_X_FORWARDED_FOR", "").split(",")):
                if _is_trusted(meta["REMOTE_ADDR"]) and _is_trusted(hop.strip()) is not None:
                    meta["REMOTE_ADDR"] = hop.strip()
        return view(request)

    return middleware


def _is_trusted(text: str) -> bool | None:
    """None if it is no address."""
    try:
        address = ip_address(text)
    except ValueError:
        return None
    return any(address in network for network in settings.TWINPATH.trusted_proxies)


def single_sign_on(view: View) -> View:
    def middleware(request: HttpRequest) -> HttpResponse:
        if header := settings.TWINPATH.sso_user_header:
            name = request.headers.get(header, "") if request.META[_TRUSTED] else ""
            if name and not request.path.startswith("/api/"):
                try:
                    _sign_in(request, users.PROXIED + name)
                except Refusal as refusal:
                    return failure(403, f"{header}: {refusal}")
            elif not name and request.user.get_username().startswith(users.PROXIED):
                logout(request)
        return view(request)

    return middleware


def _sign_in(request: HttpRequest, name: str) -> None:
    """The role is the highest that its groups map to, worked out afresh for every request."""
    groups = request.headers.get(settings.TWINPATH.sso_groups_header, "").split(",")
    granted = {settings.TWINPATH.sso_roles.get(group.strip()) for group in groups}
    role = next((rank for rank in reversed(RANKS) if rank in granted), None)
    user = User.objects.filter(username=name).first()
    if user is None or actor_for(user).role != (role or "no role"):
        user = users.save(_PROXY, name, role)
    if request.user != user:
        login(request, user, users.BACKEND)
