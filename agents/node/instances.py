"""Gives each engine target an instance name that outlives its address, and tracks the instance's state."""

from dataclasses import dataclass
from itertools import count

from agents.node.discovery import EngineTarget
from twin.specs.roles import Role
from twin.specs.sample import EngineSample, InstanceSample, InstanceState

STARTUP_GRACE_S = 1800
"""Loading weights takes minutes."""
SILENCE_GRACE_S = 15
"""An engine that is being replaced stops answering a little before it leaves its list."""
REPORT_RETIRED_FOR_S = 60
MAX_PREFIX_CHARACTERS = 48
"""This leaves room in a name for the role and the number."""


@dataclass
class ListedInstance:
    name: str
    role: Role | None
    address: str
    listed_at: float
    answered_at: float | None = None
    retired_at: float | None = None
    restarts: int = 0

    def sample(
        self, now: float, engines: list[EngineSample] | None = None, restarts: int = 0, detail: str = ""
    ) -> InstanceSample:
        """Record a scrape's outcome, and return the instance's sample.

        `engines` is None if the instance did not answer. `restarts` counts all that were seen at its address.
        """
        has_restarted = restarts > self.restarts
        self.restarts = restarts
        if self.retired_at is not None:
            return InstanceSample(name=self.name, role=self.role, state="retired", restarted=has_restarted)
        if engines is not None:
            self.answered_at = now
        return InstanceSample(
            name=self.name,
            role=self.role,
            state=self._state(now),
            detail=detail,
            restarted=has_restarted,
            engines=engines or [],
        )

    def _state(self, now: float) -> InstanceState:
        if self.answered_at is None:
            return "starting" if now < self.listed_at + STARTUP_GRACE_S else "stale"
        return "ready" if now < self.answered_at + SILENCE_GRACE_S else "stale"


class InstanceRegistry:
    """A target without a name takes its role's lowest free number, so a replacement inherits the name."""

    def __init__(self, name_prefix: str) -> None:
        self._name_prefix = name_prefix[:MAX_PREFIX_CHARACTERS]
        self._instances: dict[str, ListedInstance] = {}

    def update(self, targets: list[EngineTarget], now: float) -> list[ListedInstance]:
        """Return an instance for each target, and those that have lately retired."""
        unmatched = {target.address: target for target in targets}
        for instance in self._instances.values():
            if instance.retired_at is not None:
                continue
            target = unmatched.get(instance.address)
            if target and self._is_same(instance, target):
                del unmatched[instance.address]
            else:
                instance.retired_at = now
        for target in unmatched.values():
            name = self._name_for(target)
            self._instances[name] = ListedInstance(name, target.role, target.address, listed_at=now)
        self._instances = {
            name: instance
            for name, instance in self._instances.items()
            if instance.retired_at is None or now < instance.retired_at + REPORT_RETIRED_FOR_S
        }
        return list(self._instances.values())

    def _is_same(self, instance: ListedInstance, target: EngineTarget) -> bool:
        if target.role != instance.role:
            return False
        # If two targets claim one name, as in a surge, the newer keeps a number until the older has gone.
        return target.name is None or target.name == instance.name or not self._is_free(target.name)

    def _name_for(self, target: EngineTarget) -> str:
        if target.name and self._is_free(target.name):
            return target.name
        numbered = (f"{self._name_prefix}-{target.role or 'engine'}-{number}" for number in count())
        return next(name for name in numbered if self._is_free(name))

    def _is_free(self, name: str) -> bool:
        return name not in self._instances or self._instances[name].retired_at is not None
