"""An actor is whoever asks for something: a token, a signed-in user or the command line."""

from collections.abc import Container
from dataclasses import dataclass
from typing import TYPE_CHECKING, Literal

from controlplane.errors import Forbidden

if TYPE_CHECKING:
    from django.contrib.auth.models import AnonymousUser, User

Rank = Literal["viewer", "operator", "admin"]
RANKS: tuple[Rank, ...] = ("viewer", "operator", "admin")
"""Each rank may do all that those before it may. The role `agent` has no rank."""
NO_ROLE = "no role"
MAX_TOKEN_DAYS = 36_500


@dataclass(frozen=True)
class Actor:
    name: str
    role: str
    cluster_id: int | None = None
    """An agent belongs to this one cluster."""

    def may(self, rank: Rank) -> bool:
        """Return whether the actor has that rank, or a higher one."""
        return self.role in RANKS[RANKS.index(rank) :]

    def require(self, rank: Rank) -> None:
        if not self.may(rank):
            raise Forbidden(f"this needs the role {rank}, and {self.name} has {self.role}")


COMMAND_LINE = Actor("command line", "admin")
"""The command line is an admin, since whoever can run it can already read the database."""


def highest_rank(names: Container[object]) -> Rank | None:
    """Return the highest rank among these names, or None if none of them is a rank."""
    for rank in reversed(RANKS):
        if rank in names:
            return rank
    return None


def actor_for(user: "User | AnonymousUser") -> Actor:
    return Actor(f"user {user.get_username()}", _rank_of(user) or NO_ROLE)


def _rank_of(user: "User | AnonymousUser") -> Rank | None:
    """Return the user's rank, which is stored as membership of the Django group with the same name."""
    if not user.is_active:
        return None
    if user.is_superuser:
        return "admin"
    return highest_rank(set(user.groups.values_list("name", flat=True)))
