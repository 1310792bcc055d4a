"""Faults in a running twin, and what becomes of the requests that they cut off."""

from collections.abc import Callable, Iterable
from typing import TYPE_CHECKING

from twin.scheduling.dispatcher import EngineHealth
from twin.simulator.hardware import Host
from twin.simulator.request import Agent, Request
from twin.specs.fault import Fault

if TYPE_CHECKING:
    from twin.simulator.twin import Twin

READ_TIMEOUT_S = 5


class Faults:
    """A lost node stops its whole instance. Any router notices that, so every policy avoids it."""

    def __init__(self, twin: "Twin") -> None:
        self.twin, self.clock = twin, twin.clock
        self.retried = self.failed = 0
        self.lost_nodes: tuple[str, ...] = ()
        self.start_agents: Callable[[int], list[Agent]] = lambda count: []
        self._active: dict[int, tuple[Fault, list[Agent]]] = {}

    def schedule(self, faults: Iterable[Fault]) -> None:
        for number, fault in enumerate(faults):
            self.clock.at(fault.at_s, lambda each: self.begin(*each), (number, fault))
            if fault.for_s:
                self.clock.at(fault.at_s + fault.for_s, self.end, number)

    def begin(self, number: int, fault: Fault) -> None:
        self._active[number] = fault, self.start_agents(fault.agents) if fault.agents else []
        if fault.kind == "flush":
            self.twin.flush_store()
        self._apply()

    def end(self, number: int) -> None:
        for agent in self._active.pop(number)[1]:
            agent.dismiss()
        self._apply()

    def time_out(self, request: Request) -> None:
        """Its read has gone to a NIC that is down."""
        self.clock.at(self.clock.now + READ_TIMEOUT_S, self._give_up, request)

    def _give_up(self, request: Request) -> None:
        self.twin.dispatcher.cancel(request)
        self._lose(request)
        self.twin.dispatch()

    def _apply(self) -> None:
        twin, faults = self.twin, [fault for fault, _ in self._active.values()]

        def speed(kind: str, node: str | None = None) -> float:
            return min(
                (each.speed or 0 for each in faults if (each.kind, each.node) == (kind, node)), default=1
            )

        twin.store.throttle(self.clock.now, speed("store"))
        for host in twin.prefill.hosts + twin.decode.hosts:
            self._throttle(host, sum(speed("nic", node.name) for node in host.nodes) / len(host.nodes))
        before, self.lost_nodes = (
            self.lost_nodes,
            tuple(str(each.node) for each in faults if each.kind == "node"),
        )
        if set(before) != set(self.lost_nodes):
            self._stop_instances()
        twin.dispatch()

    def _throttle(self, host: Host, speed: float) -> None:
        host.down = not speed
        for link in host.storage_rx, host.storage_tx:
            link.throttle(self.clock.now, speed or 1)
        while host.down and len(host.reads) > 1:
            self.time_out(host.reads.pop())

    def _stop_instances(self) -> None:
        twin = self.twin
        prefill, decode = twin.prefill.engines_on(self.lost_nodes), twin.decode.engines_on(self.lost_nodes)
        twin.retention.forget(decode)
        for engine in prefill:
            engine.cache.shrink(0)
            engine.host.cache.shrink(0)
        stopped = [
            fleet.instance_names[number]
            for fleet in (twin.prefill, twin.decode)
            for number in fleet.instances_on(self.lost_nodes)
        ]
        twin.dispatcher.set_health(dict.fromkeys(stopped, EngineHealth.DEAD))
        for request in [agent.request for agent in twin.agents.values() if agent.request]:
            if request in twin.dispatcher.placed and (
                request.decoder in decode or (request.prefill >= 0 and request.prefiller in prefill)
            ):
                self._lose(request)

    def _lose(self, request: Request) -> None:
        """A retry's latency counts from the first arrival."""
        if request.lost:
            return
        twin, agent, request.lost = self.twin, request.agent, True
        twin.paths.uncount(request)
        if agent.retries < twin.dispatcher.plan.switches.retries:
            self.retried, agent.retries, agent.request = self.retried + 1, agent.retries + 1, request.again()
            twin.dispatcher.submit(agent.request)
        else:
            self.failed, agent.request = self.failed + 1, None
            twin.unserved_tokens.update(input=request.input_tokens, output=request.output_tokens)
            self.clock.at(self.clock.now, twin.skip_turn, agent)
