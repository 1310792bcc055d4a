"""One-time login links, in place of a default password."""

import secrets
from datetime import timedelta

from django.contrib.auth.models import User
from django.db import transaction
from django.utils import timezone

from controlplane.access import audit, users
from controlplane.access.actors import Actor
from controlplane.access.models import LoginLink
from controlplane.access.tokens import digest

LIFETIME = timedelta(hours=1)


@transaction.atomic
def login_path(actor: Actor, name: str = "admin") -> str:
    """The user `admin` is created when it is first asked for."""
    if name == "admin" and not User.objects.filter(username=name).exists():
        users.save(actor, name, "admin")
    user = users.get(actor, name)
    audit.record(actor, "user.link", name)
    secret = secrets.token_urlsafe(32)
    LoginLink.objects.filter(expires_at__lte=timezone.now()).delete()
    LoginLink.objects.create(user=user, digest=digest(secret), expires_at=timezone.now() + LIFETIME)
    return f"/login/{secret}"


def redeem(secret: str) -> User | None:
    """Of two who race for a link, the one whose DELETE finds it wins."""
    link = LoginLink.objects.filter(digest=digest(secret), expires_at__gt=timezone.now()).first()
    return link.user if link and link.delete()[0] else None
