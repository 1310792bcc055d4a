"""People. Each has one role, and signs in by password, by a one-time link or through a proxy."""

import re
from typing import Any

from django.contrib.auth.models import Group, User
from django.db import transaction
from django.db.models import QuerySet

from controlplane.access import audit
from controlplane.access.actors import Actor, Rank, actor_for
from controlplane.errors import NotFound, Refusal

BACKEND = "django.contrib.auth.backends.ModelBackend"
PROXIED = "sso:"
"""Starts the name of whoever signs in through the proxy, so that none can take a local account."""
SHORTEST_PASSWORD = 12
_NAME = re.compile(rf"({PROXIED})?[\w.@+|:-]{{1,140}}")


def every(actor: Actor) -> QuerySet[User]:
    actor.require("admin")
    return User.objects.order_by("username")


def get(actor: Actor, name: str) -> User:
    users = every(actor)
    if _NAME.fullmatch(name) and (user := users.filter(username=name).first()):
        return user
    raise NotFound(f"no user is named {name!r:.80}")


@transaction.atomic
def save(actor: Actor, name: str, role: Rank | None, password: str | None = None) -> User:
    """Creates or changes. A new password ends the user's sessions."""
    actor.require("admin")
    if not _NAME.fullmatch(name):
        raise Refusal("a user's name is up to 140 letters, digits and . @ + | : _ -")
    if password is not None and len(password) < SHORTEST_PASSWORD:
        raise Refusal(f"a password needs {SHORTEST_PASSWORD} characters or more")
    user, created = User.objects.select_for_update().get_or_create(username=name)
    before = None if created else describe(user)
    if created or password:
        user.set_password(password)
    user.is_superuser = False
    user.save()
    user.groups.set([Group.objects.get_or_create(name=role)[0]] if role else [])
    after = describe(user) | ({"password": "changed"} if password else {})
    audit.record(actor, "user.create" if created else "user.change", name, before, after)
    return user


@transaction.atomic
def delete(actor: Actor, name: str) -> None:
    user = get(actor, name)
    audit.record(actor, "user.delete", name, before=describe(user))
    user.delete()


def describe(user: User) -> dict[str, Any]:
    return {"name": user.username, "role": actor_for(user).role}
