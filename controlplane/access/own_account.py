"""A signed-in user changes their own password here, and stays signed in."""

from django.contrib.auth import authenticate, update_session_auth_hash
from django.contrib.auth.models import User
from django.http import HttpRequest

from controlplane.access import users
from controlplane.errors import Busy, Refusal


def user_of(request: HttpRequest) -> User:
    """Return the user of a request that has passed `login_required`."""
    assert isinstance(request.user, User)
    return request.user


def change_password(request: HttpRequest, current: str, new: str) -> None:
    """Change the password. A user who has only ever signed in by link has no current one to give."""
    user = user_of(request)
    if user.has_usable_password():
        _require_current_password(request, user, current)
    users.set_own_password(user, new)
    keep_session(request, user)


def keep_session(request: HttpRequest, changed: User) -> None:
    """Keep the request's session alive after its user's password has changed, which ends all the others."""
    update_session_auth_hash(request, changed)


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
