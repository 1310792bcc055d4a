"""Whoever asks for something, by token, session or command line, and what their role allows."""

from dataclasses import dataclass
from typing import TYPE_CHECKING, Literal

from controlplane.errors import Forbidden

if TYPE_CHECKING:
    from django.contrib.auth.models import AnonymousUser, User

Rank = Literal["viewer", "operator", "admin"]
RANKS: tuple[Rank, ...] = ("viewer", "operator", "admin")
"""Each may do all that those before it may. The role `agent` is apart from them."""


@dataclass(frozen=True)
class Actor:
    name: str
    role: str
    cluster_id: int | None = None
    """The one cluster that an agent belongs to."""

    def may(self, rank: Rank) -> bool:
        return self.role in RANKS[RANKS.index(rank) :]

    def require(self, rank: Rank) -> None:
        if not self.may(rank):
            raise Forbidden(f"this needs the role {rank}, and {self.name} has {self.role}")


COMMAND_LINE = Actor("command line", "admin")
"""Whoever can run the command can already read the database."""


def actor_for(user: "User | AnonymousUser") -> Actor:
    """A user's role is the highest of the groups that are named after one."""
    groups = {"admin"} if user.is_superuser else set(user.groups.values_list("name", flat=True))
    role = next((rank for rank in reversed(RANKS) if rank in groups and user.is_active), "no role")
    return Actor(f"user {user.get_username()}", role)
