"""A request that a fault cuts off is retried, or fails."""

from collections.abc import Callable
from typing import Final

from twin.scheduling.dispatcher import Dispatcher
from twin.simulator.agents import Agents
from twin.simulator.clock import Clock
from twin.simulator.request import Request

READ_TIMEOUT_S: Final = 5


class Retries:
    def __init__(
        self,
        clock: Clock,
        dispatcher: Dispatcher[Request],
        agents: Agents,
        dispatch: Callable[[], None],
    ) -> None:
        self._clock = clock
        self._dispatcher = dispatcher
        self._agents = agents
        self._dispatch = dispatch

    def time_out(self, request: Request) -> None:
        """Let a request wait out its timeout, since its read has gone to a NIC that is down."""
        self._clock.at(self._clock.now + READ_TIMEOUT_S, self._cancel, request)

    def lose(self, request: Request) -> None:
        """Retry the request, or fail it. A retry's latency counts from the first arrival."""
        if request.lost:
            return
        request.lost = True
        agent = request.agent
        counts = agent.agent_class.counts
        if agent.retries < self._dispatcher.plan.switches.retries:
            counts.retries += 1
            agent.retries += 1
            agent.request = request.again()
            self._dispatcher.submit(agent.request)
        else:
            counts.failed += 1
            counts.add_unserved(request.input_tokens, request.output_tokens)
            agent.request = None
            self._clock.at(self._clock.now, self._agents.end_turn, agent)

    def _cancel(self, request: Request) -> None:
        self._dispatcher.cancel(request)
        self.lose(request)
        self._dispatch()
