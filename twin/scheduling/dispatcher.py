"""The dispatcher: the one way in which the simulator, the gateway and the probe drive the scheduler."""

from collections.abc import Callable, Mapping
from enum import Enum
from typing import Generic

from twin.scheduling.capabilities import Capabilities, Outages
from twin.scheduling.decode import T
from twin.scheduling.engine_map import EngineMap
from twin.scheduling.scheduler import Scheduler
from twin.specs.plan import Plan
from twin.specs.roles import ROLES, Role
from twin.specs.sample import WaitReason

UNKNOWN_SIZE_SHARE = 1 / 16
"""The share of a decode engine's KV space that a request of unknown size is charged for.

It is about one long agent prompt, and small enough that the engine still takes other requests.
"""


class EngineHealth(Enum):
    HEALTHY = "healthy"
    SUSPECT = "suspect"
    """It has failed a request or fallen silent. It gets requests only if its side has no healthy instance."""
    DEAD = "dead"
    """It does not answer. Requests wait rather than go to it."""


class Dispatcher(Generic[T]):
    """Takes events, and gives decisions. Like the scheduler, it has no clock and does no I/O.

    A request's events are `submit`, `read_done`, `prefill_done`, and `finished` or `cancel`. Each implies
    those before it, and any but `submit` may be repeated. After any event the caller calls `dispatch`, and
    starts the requests that it returns. Health is by instance, since an instance's engines run in lockstep.
    """

    def __init__(
        self,
        engine_map: EngineMap,
        plan: Plan,
        abilities: Capabilities | None = None,
        on_leaving_home: Callable[[T], None] = lambda ticket: None,
    ) -> None:
        """`abilities` stands in for those that the instances declare.

        `on_leaving_home` is called for a waiting request that must give up the engine that retains its KV.
        """
        self.engine_map = engine_map
        self.scheduler = Scheduler[T](engine_map.shape, plan)
        """Callers may read the scheduler's ledger, but only the dispatcher changes it."""
        self.plan = plan
        """The plan in force, with only the switches that the engines permit."""
        self.outages = Outages()
        self.unhealthy: dict[str, EngineHealth] = {}
        self.halted = False
        """True while every instance of one side is dead, so that nothing is dispatched."""
        self.waiting: dict[T, None] = {}
        """The requests that are not yet placed, oldest first."""
        self.placed: dict[T, None] = {}
        self._given_plan = plan
        self._given_abilities = abilities
        self._on_leaving_home = on_leaving_home
        self._unusable_decode = set[int]()
        self.abilities = abilities or Capabilities.of(engine_map.instances.values())
        self._steer()

    def fits(self, input_tokens: int) -> bool:
        """Return whether an empty decode engine could hold a prompt of that length."""
        shape = self.scheduler.shape
        return input_tokens + shape.state_tokens <= shape.decode_capacity_tokens

    def submit(self, ticket: T) -> None:
        """Admit a request to the queue.

        If it seems too long for any engine, either the estimate is wrong, as with an image, or the engine
        will refuse it at once. Waiting for that much room would only block the queue, so it is charged less.
        """
        if not self.fits(ticket.input_tokens):
            ticket.input_tokens = int(UNKNOWN_SIZE_SHARE * self.scheduler.shape.decode_capacity_tokens)
            ticket.hit_tokens = min(ticket.hit_tokens, ticket.input_tokens)
        if ticket.home >= 0 and self.plan.switches.keep_in == "none":
            self._leave_home(ticket)
        self.waiting[ticket] = None
        self.scheduler.submit(ticket)

    def dispatch(self) -> list[T]:
        """Return the requests that can start now, each with its engines and its reads."""
        if self.halted:
            return []
        tickets = self.scheduler.dispatch()
        for ticket in tickets:
            del self.waiting[ticket]
            self.placed[ticket] = None
        return tickets

    def read_done(self, ticket: T) -> None:
        if ticket in self.placed:
            self.scheduler.read_done(ticket)

    def prefill_done(self, ticket: T) -> None:
        if ticket.prefill_read_tokens or ticket.decode_read_tokens or ticket.unread_tokens:
            self.read_done(ticket)
        if ticket.prefill >= 0:
            self.scheduler.prefill_done(ticket)

    def finished(self, ticket: T) -> None:
        if ticket in self.placed:
            self.prefill_done(ticket)
            del self.placed[ticket]
            if ticket.decode >= 0:
                self.scheduler.finished(ticket)

    def cancel(self, ticket: T) -> None:
        """Forget a request at any stage."""
        if ticket in self.waiting:
            del self.waiting[ticket]
            self.scheduler.cancel(ticket)
        else:
            self.finished(ticket)

    def follow(self, plan: Plan) -> None:
        """Apply a plan. It may have been made for older engines, so it is held to what these permit."""
        self._given_plan = plan
        self._steer()

    def set_outages(self, outages: Outages) -> None:
        """Turn off the switches that depend on something that has stopped working, and restore the rest."""
        self.outages = outages
        self._steer()

    def engine_failed(self, instance: str, health: EngineHealth) -> None:
        """Take an instance out of service. A dead one stays dead until it recovers."""
        if self.unhealthy.get(instance) is not EngineHealth.DEAD:
            self.set_health(self.unhealthy | {instance: health})

    def engine_recovered(self, instance: str) -> None:
        if instance in self.unhealthy:
            self.set_health(self.unhealthy | {instance: EngineHealth.HEALTHY})

    def set_health(self, health: Mapping[str, EngineHealth]) -> None:
        """Set every instance's health at once. One that is left out is healthy."""
        unhealthy: dict[str, EngineHealth] = {
            name: state
            for name, state in health.items()
            if state is not EngineHealth.HEALTHY and name in self.engine_map.instances
        }
        if unhealthy != self.unhealthy:
            self.unhealthy = unhealthy
            self._steer()

    def change_engines(self, engine_map: EngineMap) -> None:
        """Let engines join and leave. Those that stay keep their load, their health and their prefixes."""
        old_map = self.engine_map
        self.engine_map = engine_map
        self.abilities = self._given_abilities or Capabilities.of(engine_map.instances.values())
        self.unhealthy = {
            name: state for name, state in self.unhealthy.items() if name in engine_map.instances
        }
        prefill, decode = (
            {old: engine_map.number_of(role, engine.id) for old, engine in old_map.engines[role].items()}
            for role in ROLES
        )
        same_numbers = all(old == new for side in (prefill, decode) for old, new in side.items())
        if same_numbers and engine_map.shape == old_map.shape:
            self._steer()
        else:
            self._move_to_new_scheduler(prefill, decode)

    def queue(self) -> dict[WaitReason, int]:
        """Count the waiting requests by what they wait for."""
        counts: dict[WaitReason, int] = {"decode_hbm": 0, "reads": 0, "prefill": 0, "dead_engines": 0}
        if self.halted:
            counts["dead_engines"] = len(self.waiting)
            return counts
        counts["prefill"] = len(self.scheduler.prefill_queue)
        for group in self.scheduler.groups:
            counts["reads" if group.waits_for_reads else "decode_hbm"] += len(group.queue)
        return counts

    def assume_held(self, role: Role, engine: int, tokens: int) -> None:
        """Count work that another dispatcher gave an engine, in order to ask what that one would do next."""
        if role == "prefill":
            self.scheduler.prefill.add(engine, tokens)
        else:
            self.scheduler.assume_held(engine, tokens)

    def assume_reading(self, role: Role, node: int, tokens: int) -> None:
        """Count reads that another dispatcher gave a node, numbered as in `EngineMap.readers`."""
        queues = self.scheduler.prefill.read_queue if role == "prefill" else self.scheduler.decode_read_queue
        queues[node] += tokens

    def _move_to_new_scheduler(self, prefill: dict[int, int], decode: dict[int, int]) -> None:
        """`prefill` and `decode` give each old engine's new number, or -1 if it has left."""
        old = self.scheduler
        self.scheduler = Scheduler[T](self.engine_map.shape, old.plan)
        self.scheduler.prefill.inherit_prefixes(old.prefill, prefill)
        self._unusable_decode = set()
        self._steer()
        for ticket in self.placed:
            ticket.prefill = prefill.get(ticket.prefill, -1)
            ticket.decode = decode.get(ticket.decode, -1)
            self.scheduler.adopt(ticket)
        for ticket in list(self.waiting):
            ticket.decode = -1
            ticket.unread_tokens = 0
            if ticket.home >= 0 and decode[ticket.home] < 0:
                self._leave_home(ticket)
            ticket.home = decode.get(ticket.home, -1)
            self.submit(ticket)

    def _steer(self) -> None:
        """Bring the scheduler up to date with the plan, the outages and the engines' health."""
        plan = self._given_plan
        permitted = self.abilities.permit(plan.switches, self.outages)
        self.plan = plan.model_copy(update={"switches": permitted.switches})
        self.scheduler.follow(self.plan)
        self.scheduler.rate_readers(self._read_rates("prefill"), self._read_rates("decode"))

        prefill, decode = (self._unusable_engines(role) for role in ROLES)
        engines = self.engine_map.engines
        self.halted = len(prefill) == len(engines["prefill"]) or len(decode) == len(engines["decode"])
        instances = {engine // self.scheduler.shape.decode_engines_per_instance for engine in decode}
        self.scheduler.avoid(prefill, instances)
        self._requeue(lost=instances - self._unusable_decode, regained=self._unusable_decode - instances)
        self._unusable_decode = instances

    def _read_rates(self, role: Role) -> list[float]:
        measured = self._given_plan.read_bytes_per_s
        efficiency = self.engine_map.cluster.calibration.storage_efficiency
        return [
            sum(measured.get(node.name, efficiency * node.storage_bytes_per_s) for node in nodes)
            for nodes in self.engine_map.readers[role]
        ]

    def _unusable_engines(self, role: Role) -> set[int]:
        """An engine that the plan avoids is better than a suspect one, and that is better than none."""
        engines = self.engine_map.engines[role]
        avoided_nodes = set(self._given_plan.avoid)
        avoided, unhealthy, dead = set[int](), set[int](), set[int]()
        for number, engine in engines.items():
            if not avoided_nodes.isdisjoint(engine.instance.nodes):
                avoided.add(number)
            if health := self.unhealthy.get(engine.instance.name):
                unhealthy.add(number)
                if health is EngineHealth.DEAD:
                    dead.add(number)
        for unusable in unhealthy | avoided, unhealthy:
            if len(unusable) < len(engines):
                return unusable
        return dead

    def _requeue(self, lost: set[int], regained: set[int]) -> None:
        """Move waiting requests off the decode instances that are lost, and let regained ones share them."""
        if regained:
            unusable = (self._unusable_decode | lost) - regained
            everywhere = set(range(len(self.scheduler.groups)))
            withdrawn = {*self.scheduler.withdraw(queued_at=everywhere, reserved_at=unusable)}
            tickets = [ticket for ticket in self.waiting if ticket in withdrawn]
        elif lost:
            tickets = self.scheduler.withdraw(queued_at=lost, reserved_at=lost)
        else:
            return
        for ticket in tickets:
            self._leave_home(ticket)
            self.scheduler.submit(ticket)

    def _leave_home(self, ticket: T) -> None:
        if ticket.home >= 0:
            self._on_leaving_home(ticket)
            ticket.home = -1
