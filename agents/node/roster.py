"""Instances, whose identity outlives their address, and the state that each is in."""

from dataclasses import dataclass
from itertools import count

from agents.node.discovery import Target
from twin.specs.roles import Role
from twin.specs.sample import EngineSample, InstanceSample, InstanceState

STARTING_FOR_S = 1800
"""Loading weights takes minutes."""
SILENT_FOR_S = 15
"""An engine that is being replaced stops answering a little before it leaves its list."""
RETIRED_FOR_S = 60
"""How long its retirement is reported."""


@dataclass
class Member:
    name: str
    role: Role | None
    address: str
    listed_at: float
    answered_at: float | None = None
    retired_at: float | None = None
    restarts: int = 0

    def sample(
        self, engines: list[EngineSample] | None, restarts: int, detail: str, now: float
    ) -> InstanceSample:
        """`engines` is None if it did not answer. `restarts` counts those seen at its present address."""
        state: InstanceState
        if self.retired_at is not None:
            state, engines, detail = "retired", None, ""
        elif engines is not None:
            state, self.answered_at = "ready", now
        elif self.answered_at is None:
            state = "starting" if now < self.listed_at + STARTING_FOR_S else "stale"
        else:
            state = "ready" if now < self.answered_at + SILENT_FOR_S else "stale"
        restarted, self.restarts = restarts > self.restarts, restarts
        return InstanceSample(
            name=self.name,
            role=self.role,
            state=state,
            detail=detail,
            restarted=restarted,
            engines=engines or [],
        )


class Roster:
    """A target without a name takes its role's lowest free number, so a replacement inherits the name."""

    def __init__(self, prefix: str) -> None:
        self._prefix = prefix[:48]
        self._members: dict[str, Member] = {}

    def update(self, targets: list[Target], now: float) -> list[Member]:
        listed = {target.address: target for target in targets}
        for member in self._members.values():
            target = listed.get(member.address)
            same = target and target.role == member.role and self._may_keep(member, target.name)
            if member.retired_at is None and same:
                del listed[member.address]
            elif member.retired_at is None:
                member.retired_at = now
        for target in listed.values():
            name = (
                target.name if target.name and self._is_free(target.name) else self._free_number(target.role)
            )
            self._members[name] = Member(name, target.role, target.address, now)
        self._members = {
            name: member
            for name, member in self._members.items()
            if member.retired_at is None or now < member.retired_at + RETIRED_FOR_S
        }
        return list(self._members.values())

    def _may_keep(self, member: Member, name: str | None) -> bool:
        """Of two targets that claim one name, as in a surge, the newer has a number until the older goes."""
        return name is None or name == member.name or not self._is_free(name)

    def _is_free(self, name: str) -> bool:
        return name not in self._members or self._members[name].retired_at is not None

    def _free_number(self, role: Role | None) -> str:
        return next(
            filter(self._is_free, (f"{self._prefix}-{role or 'engine'}-{number}" for number in count()))
        )
