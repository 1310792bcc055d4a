"""This module finds who is signed in, for code that runs outside Django's middleware."""

from collections.abc import Mapping
from importlib import import_module
from types import SimpleNamespace
from typing import Any

from django.conf import settings
from django.contrib.auth import get_user

from controlplane.access.actors import Actor, actor_for


def signed_in_actor(cookies: Mapping[str, str]) -> Actor | None:
    """Return the user whose session the cookies name, or None if they name none that is valid."""
    session = import_module(settings.SESSION_ENGINE).SessionStore(cookies.get(settings.SESSION_COOKIE_NAME))
    request: Any = SimpleNamespace(session=session)
    user = get_user(request)
    return actor_for(user) if user.is_authenticated else None
