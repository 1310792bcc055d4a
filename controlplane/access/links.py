"""One-time login links, in place of a default password."""

import secrets
from datetime import timedelta

from django.contrib.auth.hashers import make_password
from django.contrib.auth.models import User
from django.utils import timezone

from controlplane.access.models import LoginLink
from controlplane.access.tokens import digest

LIFETIME = timedelta(hours=1)


def admin_login_path() -> str:
    defaults = {"is_superuser": True, "password": make_password(None)}
    user, _ = User.objects.get_or_create(username="admin", defaults=defaults)
    secret = secrets.token_urlsafe(32)
    LoginLink.objects.filter(expires_at__lte=timezone.now()).delete()
    LoginLink.objects.create(user=user, digest=digest(secret), expires_at=timezone.now() + LIFETIME)
    return f"/login/{secret}"


def redeem(secret: str) -> User | None:
    """Of two who race for a link, the one whose DELETE finds it wins."""
    link = LoginLink.objects.filter(digest=digest(secret), expires_at__gt=timezone.now()).first()
    return link.user if link and link.delete()[0] else None
