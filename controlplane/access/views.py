from django.contrib.auth import login
from django.http import HttpRequest, HttpResponse
from django.shortcuts import redirect, render
from django.views.decorators.http import require_GET

from controlplane.access import users
from controlplane.access.links import redeem


@require_GET
def follow_login_link(request: HttpRequest, secret: str) -> HttpResponse:
    if user := redeem(secret):
        login(request, user, users.BACKEND)
    if request.user.is_authenticated:
        return redirect("/")
    return render(request, "registration/login.html", {"spent_link": True}, status=403)
