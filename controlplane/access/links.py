"""One-time login links take the place of a default password."""

from datetime import timedelta

from django.contrib.auth.models import User
from django.db import transaction
from django.utils import timezone

from controlplane.access import audit, names, users
from controlplane.access.actors import Actor
from controlplane.access.credentials import digest, new_secret
from controlplane.access.models import LoginLink
from controlplane.errors import Refusal

LIFETIME = timedelta(hours=1)
FIRST_USER = "admin"


@transaction.atomic
def login_path(actor: Actor, name: str = FIRST_USER) -> str:
    """Return the path of a new login link.

    The user `admin` is created when it is first asked for, and gets that role back if nobody has it.
    """
    if name == FIRST_USER and not (names.find(name) and users.admins()):
        users.save(actor, name, "admin")
    user = users.get(actor, name)
    if users.uses_single_sign_on(user.username):
        raise Refusal(f"{user.username} signs in by single sign-on, and so can use no login link")
    audit.record(actor, "user.link", user.username)

    now = timezone.now()
    LoginLink.objects.filter(expires_at__lte=now).delete()
    secret = new_secret()
    LoginLink.objects.create(user=user, digest=digest(secret), expires_at=now + LIFETIME)
    return f"/login/{secret}"


def redeem(secret: str) -> User | None:
    """Use up a link and return its user, or None if the link is unknown, expired or already used."""
    link = LoginLink.objects.filter(digest=digest(secret), expires_at__gt=timezone.now()).first()
    if link is None:
        return None
    # When two requests race for a link, only one of them deletes its row.
    deleted_rows, _ = link.delete()
    return link.user if deleted_rows else None
