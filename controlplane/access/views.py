"""These views sign a browser in and out."""

from http import HTTPStatus
from typing import Any

from django.conf import settings
from django.contrib.auth import login
from django.contrib.auth.forms import AuthenticationForm
from django.contrib.auth.views import LoginView, LogoutView
from django.core.exceptions import ValidationError
from django.http import HttpRequest, HttpResponse
from django.middleware.csrf import get_token
from django.shortcuts import redirect, render
from django.views.decorators.http import require_GET

from controlplane.access import links, names, users
from controlplane.errors import Conflict
from controlplane.rest import failure

SIGN_IN_TEMPLATE = "registration/login.html"
SIGN_OUT_TEMPLATE = "registration/logout.html"
SIGN_OUT_PATH = "/logout"
SESSION_ENDED_COOKIE = "twinpath_session_ended"
SESSION_ENDED_NOTE_S = 20


class SignInForm(AuthenticationForm):
    error_messages = AuthenticationForm.error_messages | {
        "invalid_login": "The user name or the password is wrong."
    }

    def clean_username(self) -> str:
        """Return the name as it is stored, so that failures in any case count towards one lock."""
        typed: str = self.cleaned_data["username"]
        try:
            user = names.find(typed)
        except Conflict:
            user = None
        return user.username if user else typed.casefold()

    def clean(self) -> dict[str, Any]:
        if self.errors:
            raise ValidationError("Enter your user name and your password.")
        return super().clean()


class SignIn(LoginView):
    form_class = SignInForm

    def get_context_data(self, **context: Any) -> dict[str, Any]:
        request = self.request
        has_ended = SESSION_ENDED_COOKIE in request.COOKIES and not request.user.is_authenticated
        return super().get_context_data(
            **context, username=request.POST.get("username", ""), session_has_ended=has_ended
        )


def note_ended_session(response: HttpResponse) -> HttpResponse:
    """Have the sign-in page, which the browser is about to reach, say why the open page was left."""
    response.set_cookie(SESSION_ENDED_COOKIE, "1", SESSION_ENDED_NOTE_S, httponly=True, samesite="Lax")
    return response


class SignOut(LogoutView):
    http_method_names = ["get", "post", "options"]

    def get(self, request: HttpRequest, *args: Any, **kwargs: Any) -> HttpResponse:
        return _offer_to_sign_out(request)


@require_GET
def follow_login_link(request: HttpRequest, secret: str) -> HttpResponse:
    """Sign in the link's user. A browser that is already signed in gets through even if the link is spent."""
    user = links.redeem(secret)
    if user is not None:
        login(request, user, users.BACKEND)
    if request.user.is_authenticated:
        return redirect("/")
    problem = "That link has been used or has expired, or the password has changed since it was made."
    return render(request, SIGN_IN_TEMPLATE, {"problem": problem}, status=HTTPStatus.FORBIDDEN)


def csrf_failure(request: HttpRequest, reason: str = "") -> HttpResponse:
    """Answer a request that failed Django's CSRF check. It is not carried out, but can be made again."""
    problem = _explain_csrf_failure(request)
    if request.path == SIGN_OUT_PATH:
        return _offer_to_sign_out(request, problem, HTTPStatus.FORBIDDEN)
    if request.path == settings.LOGIN_URL:
        typed = {key: request.POST.get(key, "") for key in ("username", "next")}
        return render(request, SIGN_IN_TEMPLATE, typed | {"problem": problem}, status=HTTPStatus.FORBIDDEN)
    get_token(request)  # The reply then sets the cookie that a page's next request needs.
    return failure(HTTPStatus.FORBIDDEN, problem)


def _explain_csrf_failure(request: HttpRequest) -> str:
    own_origin = f"{request.scheme}://{request.get_host()}"
    origin = request.headers.get("Origin", own_origin)
    if origin != own_origin:
        return (
            f"The request came from {origin:.100}, but this server is {own_origin}. Behind a proxy, "
            "pass the Host header on, and set TWINPATH_HTTPS if the proxy serves HTTPS."
        )
    if settings.CSRF_COOKIE_NAME not in request.COOKIES:
        return "The browser sent no cookie. Allow cookies for this site, and try again."
    return "This page was out of date, so nothing was done. Try again."


def _offer_to_sign_out(
    request: HttpRequest, problem: str = "", status: HTTPStatus = HTTPStatus.OK
) -> HttpResponse:
    if not request.user.is_authenticated:
        return redirect(settings.LOGIN_URL)
    return render(request, SIGN_OUT_TEMPLATE, {"problem": problem}, status=status)
