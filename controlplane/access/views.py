from http import HTTPStatus

from django.contrib.auth import login
from django.http import HttpRequest, HttpResponse
from django.shortcuts import redirect, render
from django.views.decorators.http import require_GET

from controlplane.access import links, users


@require_GET
def follow_login_link(request: HttpRequest, secret: str) -> HttpResponse:
    """Sign in the link's user. A browser that is already signed in gets through even if the link is spent."""
    user = links.redeem(secret)
    if user is not None:
        login(request, user, users.BACKEND)
    if request.user.is_authenticated:
        return redirect("/")
    return render(request, "registration/login.html", {"spent_link": True}, status=HTTPStatus.FORBIDDEN)
