"""This middleware believes the headers of a trusted proxy, and of nobody else."""

from ipaddress import ip_address

from django.conf import settings
from django.contrib.auth import login, logout
from django.http import HttpRequest, HttpResponse

from controlplane.access import names, users
from controlplane.access.actors import NO_ROLE, actor_for, highest_rank
from controlplane.errors import Forbidden, Refusal
from controlplane.rest import View, failure

_FROM_TRUSTED_PROXY = "twinpath.from_trusted_proxy"
"""`client_address` sets this key of `request.META`, before it replaces the peer's address."""


def client_address(view: View) -> View:
    """Return middleware that sets `REMOTE_ADDR` to the client's address, by which logins are throttled."""

    def middleware(request: HttpRequest) -> HttpResponse:
        peer = request.META.get("REMOTE_ADDR", "")
        request.META[_FROM_TRUSTED_PROXY] = _is_trusted_proxy(peer)
        if request.META[_FROM_TRUSTED_PROXY]:
            forwarded_for = request.META.get("HTTP_X_FORWARDED_FOR", "")
            request.META["REMOTE_ADDR"] = _last_untrusted_hop(peer, forwarded_for)
        return view(request)

    return middleware


def _last_untrusted_hop(peer: str, forwarded_for: str) -> str:
    """Walk back from the peer while each hop is a trusted proxy. The client could forge any earlier hop."""
    client = peer
    hops = [hop.strip() for hop in forwarded_for.split(",")]
    for hop in reversed(hops):
        if not _is_trusted_proxy(client):
            break
        if _is_address(hop):
            client = hop
    return client


def _is_address(text: str) -> bool:
    try:
        ip_address(text)
    except ValueError:
        return False
    return True


def _is_trusted_proxy(text: str) -> bool:
    if not _is_address(text):
        return False
    return any(ip_address(text) in network for network in settings.TWINPATH.trusted_proxies)


def single_sign_on(view: View) -> View:
    """Return middleware that signs in the user whom a trusted proxy names in its header."""

    def middleware(request: HttpRequest) -> HttpResponse:
        header = settings.TWINPATH.sso_user_header
        if not header:
            return view(request)

        name = request.headers.get(header, "") if request.META[_FROM_TRUSTED_PROXY] else ""
        if not name:
            if request.user.get_username().startswith(names.SSO_PREFIX):
                logout(request)
        elif not request.path.startswith("/api/"):
            try:
                _sign_in(request, names.SSO_PREFIX + name)
            except Refusal as refusal:
                return failure(Forbidden.status, f"{header}: {refusal}")
        return view(request)

    return middleware


def _sign_in(request: HttpRequest, name: str) -> None:
    """Sign the user in with the highest role that their groups map to, worked out afresh for each request."""
    groups = request.headers.get(settings.TWINPATH.sso_groups_header, "").split(",")
    role = highest_rank({settings.TWINPATH.sso_roles.get(group.strip()) for group in groups})
    user = names.find(name)
    if user is None or actor_for(user).role != (role or NO_ROLE):
        user = users.save_from_proxy(name, role)
    if request.user != user:
        login(request, user, users.BACKEND)
