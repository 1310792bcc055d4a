"""The cluster's engines, the dispatcher over them, and the requests that wait for a placement."""

import asyncio
import logging
import random
import time
from collections.abc import Mapping, Sequence
from typing import NamedTuple

from agents.gateway.errors import Rejection
from agents.gateway.placement import Placement
from agents.gateway.request import RequestClass
from agents.gateway.stored_responses import holder_tag
from twin.errors import InputError
from twin.scheduling.capabilities import Capabilities, Outages
from twin.scheduling.dispatcher import Dispatcher
from twin.scheduling.engine_map import EngineId, EngineMap, MappedEngine
from twin.scheduling.health import EngineHealth, avoided_instances
from twin.scheduling.ledger import EngineLoad
from twin.specs.definition import ClusterDefinition
from twin.specs.plan import Plan
from twin.specs.policy import Switches
from twin.specs.roles import Role
from twin.specs.sample import PlacedLoad
from twin.specs.topology import InstanceSpec

log = logging.getLogger(__name__)
REPORT_FAILURE_FOR_S = 10


class QueueLimits(NamedTuple):
    requests: int
    wait_s: float


class _Failure(NamedTuple):
    cause: str
    at: float


class ServingCluster:
    """One of these lasts as long as the gateway, through every edit of the cluster."""

    def __init__(self, definition: ClusterDefinition, plan: Plan) -> None:
        self.dispatcher = Dispatcher[Placement](_servable_engines(definition), plan)
        self._served_at: dict[str | None, dict[int, float]] = {}
        """Each engine, known by its URL and rank, last finished a request at this time."""
        self._last_failures: dict[str, _Failure] = {}
        self._withheld: set[str] = set()
        self._define(definition)

    @property
    def instances(self) -> dict[str, InstanceSpec]:
        return self.dispatcher.engine_map.instances

    @property
    def capabilities(self) -> Capabilities:
        return self.dispatcher.capabilities

    @property
    def switches(self) -> Switches:
        """The effective switches are those of the plan that the engines permit at this moment."""
        return self.dispatcher.plan.switches

    @property
    def in_flight(self) -> int:
        return len(self.dispatcher.waiting) + len(self.dispatcher.placed)

    @property
    def problem(self) -> str | None:
        """Say why instances are out of service, and why others have just failed requests.

        An instance that the plan avoids is left out, since an operator drains one in order to stop it.
        """
        unhealthy = self.dispatcher.unhealthy
        avoided = avoided_instances(list(self.instances.values()), self.dispatcher.plan)
        lately = time.monotonic() - REPORT_FAILURE_FOR_S
        problems = [
            f"{name} {failure.cause}"
            for name, failure in self._last_failures.items()
            if name not in avoided and (name in unhealthy or failure.at > lately)
        ]
        return "; ".join(problems) or None

    @property
    def dead_instances(self) -> dict[str, str]:
        """Each instance that has been found dead has the words that say why."""
        unhealthy = self.dispatcher.unhealthy
        return {
            name: failure.cause
            for name, failure in self._last_failures.items()
            if unhealthy.get(name) is EngineHealth.DEAD
        }

    def front_ends(self) -> list[MappedEngine]:
        """Return one engine of each instance, shuffled. Those in service come first, and decode's last."""
        pools = self.dispatcher.ledger.pools.values()
        firsts = [instance.engines[0] for pool in pools for instance in pool.instances]
        random.shuffle(firsts)
        firsts.sort(key=lambda engine: (not engine.in_service, engine.mapped.instance.role == "decode"))
        return [engine.mapped for engine in firsts]

    def load_of(self, engine: EngineId) -> EngineLoad | None:
        instance = self.instances.get(engine.instance)
        return self.dispatcher.ledger.pool(instance.role).engines.get(engine) if instance else None

    # The cluster's events.

    def follow(self, plan: Plan) -> None:
        self.dispatcher.follow(plan)
        self._dispatch()

    def redefine(self, definition: ClusterDefinition) -> None:
        """Apply an edit of the cluster. If it cannot be served, raise InputError and change nothing."""
        engine_map = _servable_engines(definition)
        # An instance that joins may still be loading its weights, so it waits for its first probe.
        joining = dict.fromkeys(engine_map.instances.keys() - self.instances.keys(), EngineHealth.SUSPECT)
        self.dispatcher.change_engines(engine_map)
        self.dispatcher.set_health(self.dispatcher.unhealthy | joining)
        self._define(definition)
        urls = {instance.url for instance in self.instances.values()}
        self._served_at = {url: times for url, times in self._served_at.items() if url in urls}
        self._last_failures = {
            name: failure for name, failure in self._last_failures.items() if name in self.instances
        }
        self._dispatch()

    def withhold(self, names: set[str]) -> None:
        """Give these instances no new request, whatever their probes say, and blame them for nothing."""
        released = dict.fromkeys(self._withheld - names, EngineHealth.SUSPECT)
        withheld = dict.fromkeys(names, EngineHealth.DEAD)
        self._withheld = names
        for name in names:
            self._last_failures.pop(name, None)
        self.dispatcher.set_health(self.dispatcher.unhealthy | released | withheld)
        self._dispatch()

    def set_peer_loads(self, loads_by_peer: Sequence[Sequence[PlacedLoad]]) -> None:
        self.dispatcher.set_peer_loads(loads_by_peer)
        self._dispatch()

    def set_path_failure(self, why: str | None) -> None:
        """Say why decode's reads do not reach prefill, or with None that they may be tried again."""
        self._set_outages(self.dispatcher.outages._replace(decode_reads=why))

    def set_read_ends_failure(self, why: str | None) -> None:
        """Say why the ends of reads cannot be had from the connector, or with None that they can again."""
        self._set_outages(self.dispatcher.outages._replace(read_ends=why))

    # The engines' health.

    def note_served(self, engine: MappedEngine) -> None:
        self._served_at.setdefault(engine.instance.url, {})[engine.rank] = time.monotonic()

    def last_served_at(self, engine: MappedEngine) -> float | None:
        """Return when the engine last finished a request, unless its instance has been taken out since."""
        return self._served_at.get(engine.instance.url, {}).get(engine.rank)

    def report_failure(self, instance: InstanceSpec, cause: str) -> None:
        """Report a failure, and leave the instance in service. `cause` follows the instance's name."""
        if self._is_current(instance):
            if instance.name not in self.dispatcher.unhealthy or instance.name not in self._last_failures:
                log.warning("%s %s", instance.name, cause)
            self._last_failures[instance.name] = _Failure(cause, time.monotonic())

    def take_out(self, instance: InstanceSpec, health: EngineHealth, cause: str) -> None:
        if self._is_current(instance):
            self.report_failure(instance, cause)
            self._served_at.pop(instance.url, None)
            self.dispatcher.engine_failed(instance.name, health)
            self._dispatch()

    def put_back(self, instance: InstanceSpec) -> None:
        if self._is_current(instance) and instance.name in self.dispatcher.unhealthy:
            has_failed = instance.name in self._last_failures
            log.warning("%s %s", instance.name, "is back in service" if has_failed else "has joined")
            self.dispatcher.engine_recovered(instance.name)
            self._dispatch()

    # A request's events.

    async def place(self, placement: Placement, limits: QueueLimits) -> None:
        """Wait until the request has engines. The caller must `release` it, even if this raises."""
        self.dispatcher.submit(placement)
        self._dispatch()
        if placement.engines:
            return
        loop = asyncio.get_running_loop()
        placement.wait = loop.create_future()
        if len(self.dispatcher.waiting) > limits.requests:
            # The newest request of the lowest class makes way, and it may be this one.
            last = min(reversed(self.dispatcher.waiting), key=lambda each: each.priority)
            self._turn_away(last, Rejection(429, f"{limits.requests} requests already wait for an engine"))
        timer = loop.call_later(limits.wait_s, self._give_up, placement, limits.wait_s)
        try:
            await placement.wait
        finally:
            timer.cancel()

    def place_on(self, placement: Placement, engines: Mapping[Role, EngineLoad]) -> None:
        self.dispatcher.place_on(placement, engines)
        placement.note_engines()

    def read_done(self, placement: Placement) -> None:
        """Say that the request's storage reads have ended. It may be said twice, or after its release."""
        self.dispatcher.read_done(placement)
        self._dispatch()

    def prefilled(self, placement: Placement) -> None:
        """Say that the request's prefill has ended, and so its reads too."""
        self.dispatcher.prefill_done(placement)
        self._dispatch()

    def release(self, placement: Placement) -> None:
        self.dispatcher.cancel(placement)
        self._dispatch()

    def expected_prefill_s(self, placement: Placement) -> float:
        """Return how long the prompts up to and including this one would take to prefill, by the plan."""
        plan = self.dispatcher.plan
        if engine := placement.placed_on.get("colocated"):
            betas = engine.prompt_tokens / max(1, plan.colocated_beta_tokens or plan.beta_tokens)
        else:
            betas = placement.placed_on["prefill"].tokens / max(1, plan.beta_tokens)
        return betas * plan.switches.beta_s

    def _give_up(self, placement: Placement, waited_s: float) -> None:
        waited = f"no engine was free in {waited_s:g} s"
        if self.dispatcher.halted:
            self._turn_away(placement, Rejection(503, f"{waited}: every instance of one pool is down"))
        else:
            self._turn_away(placement, Rejection(429, f"{waited}: all are full"))

    def _turn_away(self, placement: Placement, rejection: Rejection) -> None:
        if placement.wait and not placement.wait.done():
            placement.wait.set_exception(rejection)
            self.release(placement)

    def _define(self, definition: ClusterDefinition) -> None:
        self.definition = definition
        self.has_store = self.dispatcher.engine_map.cluster.store is not None
        classes = definition.workload.classes if definition.workload else ()
        self.classes = {each.name: RequestClass(each.name, each.priority) for each in classes}
        pools = self.dispatcher.engine_map.engines.values()
        self.engines_by_tag = {
            holder_tag(definition.name, engine.id): engine.id for pool in pools for engine in pool
        }

    def _set_outages(self, outages: Outages) -> None:
        if outages != self.dispatcher.outages:
            self.dispatcher.set_outages(outages)
            self._dispatch()

    def _is_current(self, instance: InstanceSpec) -> bool:
        """A former address says nothing of an instance's health, and nothing changes a withheld one's."""
        current = self.instances.get(instance.name)
        return current is not None and current.url == instance.url and instance.name not in self._withheld

    def _dispatch(self) -> None:
        if not self.dispatcher.waiting:
            return
        for placement in self.dispatcher.dispatch():
            placement.note_engines()
            if placement.wait and not placement.wait.done():
                placement.wait.set_result(None)


def _servable_engines(definition: ClusterDefinition) -> EngineMap:
    engine_map = EngineMap.of(definition)
    for instance in engine_map.instances.values():
        if not (instance.url and instance.engine):
            raise InputError(f"a gateway needs each instance's url and engine, which {instance.name} lacks")
    return engine_map
