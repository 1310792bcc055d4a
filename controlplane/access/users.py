"""A user has one role, and signs in by password, by a one-time link or through a proxy."""

import re

from django.contrib.auth.models import Group, User
from django.db import transaction
from django.db.models import QuerySet

from controlplane.access import audit
from controlplane.access.actors import Actor, Rank, actor_for
from controlplane.access.schemas import UserDetail
from controlplane.errors import NotFound, Refusal

BACKEND = "django.contrib.auth.backends.ModelBackend"
SSO_PREFIX = "sso:"
"""Every user of single sign-on has this prefix, so that none can take over a local account."""
MIN_PASSWORD_LENGTH = 12
MAX_NAME_LENGTH = 140
_NAME = re.compile(rf"({SSO_PREFIX})?[\w.@+|:-]{{1,{MAX_NAME_LENGTH}}}")


def every(actor: Actor) -> QuerySet[User]:
    actor.require("admin")
    return User.objects.order_by("username")


def get(actor: Actor, name: str) -> User:
    users = every(actor)
    user = users.filter(username=name).first() if _NAME.fullmatch(name) else None
    if user is None:
        raise NotFound(f"no user is named {name!r:.80}")
    return user


@transaction.atomic
def save(actor: Actor, name: str, role: Rank | None, password: str | None = None) -> User:
    """Create or change a user. A new password ends the user's sessions."""
    actor.require("admin")
    if not _NAME.fullmatch(name):
        raise Refusal(f"a user's name is up to {MAX_NAME_LENGTH} letters, digits and . @ + | : _ -")
    if password is not None and len(password) < MIN_PASSWORD_LENGTH:
        raise Refusal(f"a password needs {MIN_PASSWORD_LENGTH} characters or more")

    user, created = User.objects.select_for_update().get_or_create(username=name)
    before = None if created else describe(user).model_dump()
    if created or password:
        user.set_password(password)
    _set_role(user, role)

    after = describe(user).model_dump()
    if password:
        after["password"] = "changed"
    audit.record(actor, "user.create" if created else "user.change", name, before, after)
    return user


def _set_role(user: User, role: Rank | None) -> None:
    user.is_superuser = False  # A superuser would stay an admin, whatever its groups.
    user.save()
    if role is None:
        user.groups.clear()
    else:
        group, _ = Group.objects.get_or_create(name=role)
        user.groups.set([group])


@transaction.atomic
def delete(actor: Actor, name: str) -> None:
    user = get(actor, name)
    audit.record(actor, "user.delete", name, before=describe(user).model_dump())
    user.delete()


def describe(user: User) -> UserDetail:
    return UserDetail(name=user.username, role=actor_for(user).role)
