"""A user has one role, and signs in by password, by a one-time link or through a proxy."""

from django.conf import settings
from django.contrib.auth.models import Group, User
from django.db import transaction
from django.db.models import Q, QuerySet

from controlplane.access import audit, names
from controlplane.access.actors import Actor, Rank, actor_for
from controlplane.access.models import LoginLink
from controlplane.access.names import SSO_PREFIX
from controlplane.access.schemas import UserDetail
from controlplane.errors import Conflict, NotFound, Refusal

BACKEND = "django.contrib.auth.backends.ModelBackend"
MIN_PASSWORD_LENGTH = 12
_SINGLE_SIGN_ON = Actor("single sign-on", "admin")


def every(actor: Actor) -> QuerySet[User]:
    actor.require("admin")
    return User.objects.order_by("username")


def get(actor: Actor, name: str) -> User:
    actor.require("admin")
    user = names.find(name)
    if user is None:
        raise NotFound(f"no user is named {name!r:.80}")
    return user


def describe(user: User) -> UserDetail:
    return UserDetail(name=user.username, role=actor_for(user).role)


def uses_single_sign_on(name: str) -> bool:
    return bool(settings.TWINPATH.sso_user_header) and name.startswith(SSO_PREFIX)


def admins() -> list[User]:
    """Return the admins who can sign in. One who came by single sign-on cannot while that is off."""
    active = User.objects.filter(Q(is_superuser=True) | Q(groups__name="admin"), is_active=True).distinct()
    if settings.TWINPATH.sso_user_header:
        return list(active)
    return [user for user in active if not user.username.startswith(SSO_PREFIX)]


@transaction.atomic
def save(actor: Actor, name: str, role: Rank | None = None, password: str | None = None) -> User:
    """Create or change a user. A role or a password that is None stays as it is."""
    actor.require("admin")
    names.require_valid(name)
    if password is not None:
        _require_acceptable_password(name, password)

    _lock_users()
    user = names.find(name)
    if user is None and role is None:
        raise Refusal(f"no user is named {name}; to create one, give a role")
    if user is None:
        return _create(actor, name, role, password)

    changes_role = role is not None and role != actor_for(user).role
    if not changes_role and password is None:
        return user
    before = describe(user)
    if changes_role:
        if uses_single_sign_on(name):
            raise Conflict(f"{user.username} gets a role from single sign-on; change their groups there")
        _require_another_admin(user)
        _set_role(user, role)
    if password is not None:
        _set_password(user, password)
    _record(actor, user, before, has_new_password=password is not None)
    return user


@transaction.atomic
def set_own_password(user: User, password: str) -> None:
    """Set the password of a signed-in user of any role. The caller has checked the current password."""
    _require_acceptable_password(user.username, password)
    _set_password(user, password)
    _record(actor_for(user), user, describe(user), has_new_password=True)


@transaction.atomic
def save_from_proxy(name: str, role: Rank | None) -> User:
    """Create or change a user of single sign-on, who has no role if `role` is None.

    Even the last admin loses the role here, since a right that the identity provider withdraws must end.
    """
    names.require_valid(name)
    _lock_users()
    user = names.find(name)
    if user is None:
        return _create(_SINGLE_SIGN_ON, name, role, password=None)
    before = describe(user)
    _set_role(user, role)
    if describe(user) != before:
        _record(_SINGLE_SIGN_ON, user, before)
    return user


@transaction.atomic
def delete(actor: Actor, name: str) -> None:
    """Delete a user, which ends their sessions and their login links."""
    actor.require("admin")
    _lock_users()
    user = get(actor, name)
    _require_another_admin(user)
    audit.record(actor, "user.delete", user.username, before=describe(user).model_dump())
    user.delete()


def _lock_users() -> None:
    """Make every other change of users wait until this transaction ends.

    Otherwise two admins could demote each other at once, or create `Vera` and `vera`. The row of the admins'
    group stands for all users.
    """
    Group.objects.select_for_update().get_or_create(name="admin")


def _require_another_admin(leaving: User) -> None:
    if admins() == [leaving]:
        raise Conflict(f"{leaving.username} is the only admin; make another user an admin first")


def _require_acceptable_password(name: str, password: str) -> None:
    if uses_single_sign_on(name):
        raise Refusal(f"{name} signs in by single sign-on, and so has no password here")
    if len(password) < MIN_PASSWORD_LENGTH:
        raise Refusal(f"a password needs {MIN_PASSWORD_LENGTH} characters or more")


def _create(actor: Actor, name: str, role: Rank | None, password: str | None) -> User:
    user = User.objects.create(username=name)
    _set_password(user, password)
    _set_role(user, role)
    _record(actor, user, before=None, has_new_password=password is not None)
    return user


def _set_password(user: User, password: str | None) -> None:
    """Set the password, and end the user's login links. Django ends the sessions of the old password."""
    user.set_password(password)
    user.save(update_fields=["password"])
    LoginLink.objects.filter(user=user).delete()


def _set_role(user: User, role: Rank | None) -> None:
    user.is_superuser = False  # A superuser would stay an admin, whatever its groups.
    user.save(update_fields=["is_superuser"])
    if role is None:
        user.groups.clear()
    else:
        group, _ = Group.objects.get_or_create(name=role)
        user.groups.set([group])


def _record(actor: Actor, user: User, before: UserDetail | None, has_new_password: bool = False) -> None:
    after = describe(user).model_dump()
    if has_new_password:
        after["password"] = "changed"
    if before is None:
        audit.record(actor, "user.create", user.username, after=after)
    else:
        audit.record(actor, "user.change", user.username, before.model_dump(), after)
