"""The dispatcher is the one way in which the simulators, the gateway and the probe drive the schedulers.

A caller reports what has happened, then calls `dispatch` and starts the requests that it returns.

    a request:    submit -> (dispatch places it) -> read_done -> prefill_done -> finished; or cancel
    the cluster:  follow, change_engines, engine_failed, engine_recovered, set_outages, set_peer_loads

One scheduler places requests on prefill and decode, and another on a colocated pool. Around them the
dispatcher adds the choice between the two, admission, engine health, the switches that the engines permit,
and a count of its own queue. Like the schedulers, it has no clock and does no I/O.
"""

from collections.abc import Callable, Mapping, Sequence
from typing import Final, Generic

from twin.scheduling.capabilities import Capabilities, Outages
from twin.scheduling.colocated import ColocatedScheduler
from twin.scheduling.engine_map import EngineMap
from twin.scheduling.health import EngineHealth, avoided_instances, out_of_service
from twin.scheduling.ledger import EngineLoad
from twin.scheduling.peers import count_peer_loads
from twin.scheduling.scheduler import Scheduler
from twin.scheduling.ticket import Stage, TicketT, held
from twin.specs.plan import Plan
from twin.specs.roles import Role
from twin.specs.sample import PlacedLoad, WaitReason

OVERSIZE_SHARE: Final = 1 / 16
"""A prompt that seems too long for a decode engine is counted as this share of that engine's KV space.

It is about one long agent prompt, and small enough that the engine still takes other requests.
"""


class Dispatcher(Generic[TicketT]):
    """The dispatcher takes events, and gives back requests with their placements.

    Each of a request's events implies those before it, and any but `submit` may be repeated.
    """

    def __init__(
        self,
        engine_map: EngineMap,
        plan: Plan,
        capabilities: Capabilities | None = None,
        on_retained_kv_lost: Callable[[TicketT], None] = lambda ticket: None,
    ) -> None:
        """The engines' capabilities come from their instances, unless `capabilities` is given.

        `on_retained_kv_lost` is called before a waiting request is moved off the engine that retains its KV.
        """
        self.engine_map = engine_map
        self.scheduler = Scheduler[TicketT](engine_map, plan)
        self.ledger = self.scheduler.ledger
        self.colocated = ColocatedScheduler[TicketT](self.ledger, plan, self.scheduler.placement)
        self.plan = plan
        """The plan in force has only the switches that the engines permit."""
        self.capabilities = capabilities or Capabilities.of(engine_map.instances.values())
        self.outages = Outages()
        self.unhealthy: dict[str, EngineHealth] = {}
        self.halted = False
        """Nothing is dispatched while no pool, or pair of pools, has the instances to serve a request."""
        self._pair_serves = False
        self._colocated_serves = False
        self.waiting: dict[TicketT, None] = {}
        """These requests are not yet placed. The oldest is first."""
        self.placed: dict[TicketT, None] = {}
        self._given_plan = plan
        self._given_capabilities = capabilities
        self._on_retained_kv_lost = on_retained_kv_lost
        self._update_scheduler()

    # A request's events.

    def fits(self, input_tokens: int) -> bool:
        """Return whether an empty decode engine could hold a prompt of that length."""
        return input_tokens + self.engine_map.state_tokens <= self.engine_map.decode_capacity_tokens

    def submit(self, ticket: TicketT) -> None:
        """Admit a request to the queue."""
        if not self.fits(ticket.input_tokens):
            self._shrink(ticket)
        if ticket.retained_by and self.plan.switches.keep_in == "none":
            ticket.retained_by = None
        self.waiting[ticket] = None
        if self._is_for_colocated(ticket):
            self.colocated.submit(ticket)
        else:
            self.scheduler.submit(ticket)

    def dispatch(self) -> list[TicketT]:
        """Return the requests that can start now, each with its `placed_on` and `read_tokens` filled in."""
        tickets = self.scheduler.dispatch() if self._pair_serves else []
        if self._colocated_serves:
            tickets += self.colocated.dispatch()
        for ticket in tickets:
            del self.waiting[ticket]
            self.placed[ticket] = None
        return tickets

    def place_on(self, ticket: TicketT, engines: Mapping[Role, EngineLoad]) -> None:
        """Place a request on engines that the caller has chosen, in place of `submit` and with no wait.

        This is for a retry, which has already waited its turn once.
        """
        if not self.fits(ticket.input_tokens):
            self._shrink(ticket)
        if "colocated" in engines:
            self.colocated.place_on(ticket, engines["colocated"])
        else:
            self.scheduler.place_on(ticket, engines["prefill"], engines["decode"])
        self.placed[ticket] = None

    def read_done(self, ticket: TicketT) -> None:
        if ticket.stage is Stage.PREFILLING:
            self.scheduler.read_done(ticket)

    def prefill_done(self, ticket: TicketT) -> None:
        if ticket.stage is Stage.PREFILLING:
            self._scheduler_of(ticket).prefill_done(ticket)

    def finished(self, ticket: TicketT) -> None:
        if ticket in self.placed:
            self.prefill_done(ticket)
            self._scheduler_of(ticket).finished(ticket)
            del self.placed[ticket]

    def cancel(self, ticket: TicketT) -> None:
        """Forget a request at any stage."""
        if ticket in self.waiting:
            self._scheduler_of(ticket).withdraw(ticket)
            del self.waiting[ticket]
        else:
            self.finished(ticket)

    def queue(self) -> dict[WaitReason, int]:
        """Count the waiting requests by what they wait for."""
        counts: dict[WaitReason, int] = {"decode_hbm": 0, "reads": 0, "prefill": 0, "dead_engines": 0}
        if self.halted:
            counts["dead_engines"] = len(self.waiting)
            return counts
        if "colocated" in self.ledger.pools:
            counts["colocated"] = len(self.colocated.queue)
        counts["prefill"] = len(self.scheduler.prefill_queue)
        for queue in self.scheduler.decode_queues.values():
            reason: WaitReason = "reads" if self.scheduler.waits_for_reads(queue) else "decode_hbm"
            counts[reason] += len(queue.tickets)
        return counts

    def _shrink(self, ticket: TicketT) -> None:
        """Lower the token counts of a ticket that seems too long for any engine.

        Either the estimate is wrong, or the engine will refuse the request at once. Waiting for that much
        room would only block the queue, so the engine has the last word.
        """
        ticket.input_tokens = int(OVERSIZE_SHARE * self.engine_map.decode_capacity_tokens)
        ticket.hit_tokens = min(ticket.hit_tokens, ticket.input_tokens)
        ticket.reusable_tokens = min(ticket.reusable_tokens, ticket.input_tokens)

    def _is_for_colocated(self, ticket: TicketT) -> bool:
        """Return whether a colocated engine is to serve the ticket, and not prefill and decode."""
        if self._colocated_serves and self._pair_serves:
            if ticket.pinned_to:
                return ticket.pinned_to in self.ledger.pool("colocated").engines
            return not ticket.retained_by and self.colocated.suits(ticket)
        return self._colocated_serves or "decode" not in self.ledger.pools

    def _scheduler_of(self, ticket: TicketT) -> Scheduler[TicketT] | ColocatedScheduler[TicketT]:
        return self.colocated if ticket.is_colocated else self.scheduler

    # The cluster's events.

    def follow(self, plan: Plan) -> None:
        """Apply a plan. It may have been made for older engines, so it is held to what these permit."""
        self._given_plan = plan
        self._update_scheduler()

    def set_outages(self, outages: Outages) -> None:
        """Turn off the switches that depend on something that has stopped working, and restore the rest."""
        self.outages = outages
        self._update_scheduler()

    def set_peer_loads(self, loads_by_peer: Sequence[Sequence[PlacedLoad]]) -> None:
        """Count what the cluster's other dispatchers have placed, in place of what they last reported."""
        count_peer_loads(self.ledger, self.plan, loads_by_peer)
        self.scheduler.reconsider_queues()

    def engine_failed(self, instance: str, health: EngineHealth) -> None:
        """Take an instance out of service. A dead one stays dead until it recovers."""
        if self.unhealthy.get(instance) is not EngineHealth.DEAD:
            self.set_health(self.unhealthy | {instance: health})

    def engine_recovered(self, instance: str) -> None:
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
            self._update_scheduler()

    def change_engines(self, engine_map: EngineMap) -> None:
        """Let engines join and leave. Those that stay keep their load, their health and their prefixes."""
        self.engine_map = engine_map
        self.capabilities = self._given_capabilities or Capabilities.of(engine_map.instances.values())
        self.unhealthy = {
            name: health for name, health in self.unhealthy.items() if name in engine_map.instances
        }
        # The decode queues are emptied here, and `_requeue` fills them again.
        for ticket in self.waiting:
            if ticket.stage is Stage.WAITING_FOR_DECODE:
                self.scheduler.withdraw(ticket)
        self.scheduler.set_engines(engine_map)
        self._update_scheduler()

    def _update_scheduler(self) -> None:
        """Bring the scheduler up to date with the plan, the outages and the engines' health."""
        permitted = self.capabilities.permit(self._given_plan.switches, self.outages)
        self.plan = self._given_plan.model_copy(update={"switches": permitted.switches})
        self.scheduler.follow(self.plan)
        self.colocated.follow(self.plan, self.scheduler.placement)

        decode = self.ledger.pool("decode")
        was_in_service = set(decode.instances_in_service)
        for pool in self.ledger.pools.values():
            instances = [self.engine_map.instances[instance.name] for instance in pool.instances]
            avoided = avoided_instances(instances, self.plan)
            pool.set_out_of_service(out_of_service(instances, self.unhealthy, avoided))
        self._pair_serves = bool(
            decode.instances_in_service and self.ledger.pool("prefill").instances_in_service
        )
        self._colocated_serves = bool(self.ledger.pool("colocated").instances_in_service)
        self.halted = not (self._pair_serves or self._colocated_serves)
        came_back = set(decode.instances_in_service) - was_in_service
        self._requeue(rebalance=bool(came_back))

    def _requeue(self, rebalance: bool) -> None:
        """Submit again, oldest first, the waiting requests whose decode instance or pool is out of service.

        When an instance has come back, `rebalance` shares out every decode queue afresh, so that it has work.
        """
        moving = [ticket for ticket in self.waiting if self._must_move(ticket, rebalance)]
        for ticket in moving:
            if ticket.retained_by:
                self._on_retained_kv_lost(ticket)
                ticket.retained_by = None
            self._scheduler_of(ticket).withdraw(ticket)
        for ticket in moving:
            self.submit(ticket)

    def _must_move(self, ticket: TicketT, rebalance: bool) -> bool:
        if ticket.stage is Stage.WAITING_FOR_COLOCATED:
            return self._pair_serves and not self._colocated_serves
        if self._colocated_serves and not self._pair_serves:
            return True
        if ticket.stage is Stage.WAITING_FOR_PREFILL:
            return not held(ticket.decodes_on).in_service
        if ticket.decode_instance is None:  # The ticket is in no queue.
            return True
        return rebalance or not ticket.decode_instance.in_service
