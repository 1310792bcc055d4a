"""User names that differ only in case name one user.

An earlier release let `Vera` and `vera` both exist. Each of such a pair still answers to its exact name.
"""

import re
import unicodedata

from django.contrib.auth.models import User

from controlplane.errors import Conflict, Refusal

SSO_PREFIX = "sso:"
"""Every user of single sign-on has this prefix, so that none can take over a local account."""
MAX_NAME_LENGTH = 140
_NAME = re.compile(rf"({SSO_PREFIX})?[\w.@+|:-]{{1,{MAX_NAME_LENGTH}}}")


def require_valid(name: str) -> None:
    if not _NAME.fullmatch(name):
        raise Refusal(f"a user's name is up to {MAX_NAME_LENGTH} letters, digits and . @ + | : _ -")


def find(name: str) -> User | None:
    """Return the user of that name, in whatever case it is written."""
    if not _NAME.fullmatch(name):
        return None
    if exact := User.objects.filter(username=name).first():
        return exact

    # The names are compared here because SQLite knows the cases of ASCII letters only.
    wanted = _comparable(name)
    stored_names = User.objects.values_list("username", flat=True)
    matches = sorted(stored for stored in stored_names if _comparable(stored) == wanted)
    if len(matches) > 1:
        raise Conflict(f"{name} could be {' or '.join(matches)}; write the name exactly")
    return User.objects.filter(username__in=matches).first()


def _comparable(name: str) -> tuple[bool, str]:
    """Drop a name's case, but keep a local user such as `SSO:vera` apart from those of single sign-on."""
    return name.startswith(SSO_PREFIX), unicodedata.normalize("NFKC", name).casefold()
