"""A signed-in user changes their own password here, and stays signed in."""

from collections.abc import Iterator
from contextlib import contextmanager
from datetime import timedelta

from django.contrib.auth import HASH_SESSION_KEY, authenticate
from django.contrib.auth.models import User
from django.db import transaction
from django.http import HttpRequest

from controlplane.access import users
from controlplane.errors import Busy, Refusal

OLD_COOKIE_GRACE = timedelta(seconds=5)


def user_of(request: HttpRequest) -> User:
    """Return the user of a request that has passed `login_required`."""
    assert isinstance(request.user, User)
    return request.user


def change_password(request: HttpRequest, current: str, new: str) -> None:
    """Change the password. A user who has only ever signed in by link has no current one to give."""
    user = user_of(request)
    if user.has_usable_password():
        _require_current_password(request, user, current)
    with keeping_session(request):
        users.set_own_password(user, new)


@contextmanager
def keeping_session(request: HttpRequest) -> Iterator[None]:
    """Keep the request's session, under a new cookie, while the block changes its own user's password.

    Django's `update_session_auth_hash` ends the old cookie at once. An open page polls the server, and a poll
    that was already under way would then sign the browser out, so here the old cookie lasts a moment longer.
    """
    with transaction.atomic():
        yield
        user = user_of(request)
        user.refresh_from_db()
        session = request.session
        session[HASH_SESSION_KEY] = user.get_session_auth_hash()
        session.set_expiry(OLD_COOKIE_GRACE)
        session.save()
        session.set_expiry(None)
        session.create()


def _require_current_password(request: HttpRequest, user: User, password: str) -> None:
    """Check the password as a sign-in does, so that guesses count towards the same lock."""
    if not password:
        raise Refusal("give your current password too")
    if authenticate(request, username=user.username, password=password):
        return
    # Left on the request, this mark would make django-axes replace the reply with the sign-in page.
    if vars(request).pop("axes_locked_out", False):
        raise Busy("there have been too many wrong passwords; try again in 15 minutes")
    raise Refusal("the current password is wrong")
