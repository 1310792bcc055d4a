"""The twin: a cluster's parts joined to the real dispatcher, and a request's life through them."""

from collections import Counter
from collections.abc import Callable
from math import inf, nan
from random import Random

from twin.cost.memory import MemoryLimits
from twin.scheduling.dispatcher import Dispatcher
from twin.simulator.caches import PrefixCache
from twin.simulator.clock import Clock
from twin.simulator.decode import DecodeInstance, StepCosts
from twin.simulator.faults import Faults
from twin.simulator.hardware import Fleet, simulated_engines
from twin.simulator.links import Link
from twin.simulator.paths import Paths
from twin.simulator.prefill import PrefillInstance
from twin.simulator.request import Agent, Log, Request
from twin.simulator.retention import Retention
from twin.specs.cluster import ClusterSpec
from twin.specs.plan import Plan
from twin.specs.topology import Topology
from twin.workloads.trajectory import Trajectory


class Twin:
    def __init__(
        self, cluster: ClusterSpec, topology: Topology, plan: Plan, max_think_s: float | None = None
    ) -> None:
        self.cluster, self.clock, self.log = cluster, Clock(), Log()
        self.transfer_failure = 0.0
        """The chance that a transfer from prefill to decode fails."""
        self.random = Random(0)
        self.store = Link(cluster.storage.gb_per_s * 1e9)
        engine_map = simulated_engines(cluster, topology)
        self.prefill = Fleet("prefill", engine_map, self.store)
        self.decode = Fleet("decode", engine_map, self.store)
        self.paths, self.retention, self.faults = Paths(self), Retention(self), Faults(self)
        self.dispatcher = Dispatcher[Request](engine_map, plan, on_leaving_home=self.retention.give_up)
        steps: StepCosts = {}
        self.prefillers = [
            PrefillInstance(self, self.prefill.cost, group) for group in self.prefill.instances()
        ]
        self.decoders = [
            DecodeInstance(self, self.decode.cost, group, steps) for group in self.decode.instances()
        ]
        self.follow(plan)

        self.submitted = self.agents_started = 0
        self.agents: dict[int, Agent] = {}
        """Those that have a turn to come."""
        self.rejected = Counter[str]()
        self.unserved_tokens = Counter[str]()
        self.most_think_s = 0.0
        """The most that any one trajectory has thought."""
        self.on_agent_done: Callable[[Agent], None] = lambda agent: None
        self._max_think_s = inf if max_think_s is None else max_think_s
        self._stored = PrefixCache((cluster.storage.capacity_gb or inf) * 1e9, cluster)
        self._flushed_s = 0.0
        self._evicts = cluster.storage.capacity_gb is not None

    def follow(self, plan: Plan) -> None:
        self.dispatcher.follow(plan)
        switches = self.dispatcher.plan.switches
        self.limits = MemoryLimits(self.cluster, switches)
        self.paths.follow(switches)
        self._keeps = switches.keep_in != "none" and not switches.free_io
        if not self._keeps:
            self.retention.forget()
        self.dispatch()

    def flush_store(self) -> None:
        """As new weights do."""
        self._flushed_s = self.clock.now
        self._stored.shrink(0)
        self.retention.forget()
        for engine in self.prefill.engines:
            engine.cache.shrink(0)
            engine.host.cache.shrink(0)

    def play(self, trajectory: Trajectory, start_s: float) -> Agent:
        self.agents_started += 1
        agent = Agent(self.agents_started, iter(trajectory.turns), trajectory.block_tokens)
        agent.turn = next(agent.turns)
        self.agents[agent.key] = agent
        self.clock.at(start_s, self._arrive, agent)
        return agent

    def dispatch(self, _: None = None) -> None:
        for request in self.dispatcher.dispatch():
            self.paths.start(request)

    def _arrive(self, agent: Agent) -> None:
        self._submit(agent)
        self.dispatch()

    def _submit(self, agent: Agent) -> None:
        assert agent.turn
        input_tokens, output_tokens, hit_tokens, _, blocks = agent.turn
        self.submitted += 1
        if input_tokens + output_tokens > self.limits.safe_tokens and (
            limit := self.limits.exceeded(input_tokens, output_tokens)
        ):
            self.rejected[f"too long for {limit.place}, which holds {limit.tokens:,.0f} tokens"] += 1
            self.unserved_tokens.update(input=input_tokens, output=output_tokens)
            self.clock.at(self.clock.now, self.skip_turn, agent)
            return
        request = Request(input_tokens, hit_tokens, blocks if agent.block_tokens else (agent.key,))
        request.agent, request.output_tokens, request.arrived_s = agent, output_tokens, self.clock.now
        agent.request, request.pinned_bytes, request.lost = request, 0, False
        if agent.block_tokens:
            request.hit_tokens = self._stored.held_tokens(request)
        elif agent.stored_s is not None and (
            agent.stored_s < self._flushed_s or (self._evicts and not self._stored.held_tokens(request))
        ):
            request.hit_tokens = 0
        elif self._evicts:
            self._stored.keep(request, hit_tokens)
        if self._keeps:
            self.retention.submit(request)
        else:
            self.dispatcher.submit(request)

    def skip_turn(self, agent: Agent) -> None:
        self._go_on(agent)
        self.dispatch()

    def read_done(self, request: Request) -> None:
        if request.unread_tokens:  # it has been holding others back
            self.clock.at(self.clock.now, self.dispatch, None)
        self.dispatcher.read_done(request)

    def prefilled(self, request: Request, sent_s: float) -> None:
        """Its first token is out, and its KV will be in decode's buffer at `sent_s`."""
        request.first_token_s = self.clock.now
        self.dispatcher.prefill_done(request)
        self.paths.prefilled(request)
        if request.agent.block_tokens:
            self._stored.keep(request, request.input_tokens)
        if request.output_tokens > 1 and not request.lost:
            self.clock.at(sent_s, self.decoders[request.decoder.instance].receive, request)
        else:
            request.second_token_s = nan
            memory = request.decoder.hbm if request.pinned_bytes else request.decoder.host.buffer
            self.clock.at(sent_s, memory.free, request.pinned_bytes or request.prompt_bytes)
            self.finished(request)

    def finished(self, request: Request) -> None:
        agent = request.agent
        self.dispatcher.finished(request)
        if request.lost:
            return
        self.log.add(request, self.clock.now)
        if self._keeps and request.output_tokens > 1:
            self.retention.keep(request)
        agent.stored_s = self.paths.write_back(request)
        # Only new blocks are written, so a history that was evicted during the turn stays lost.
        if (
            self._evicts
            and not agent.block_tokens
            and self._stored.held_tokens(request) >= request.hit_tokens
        ):
            self._stored.keep(request, request.input_tokens + request.output_tokens)
        self._go_on(agent)

    def _go_on(self, agent: Agent) -> None:
        agent.turn = turn = next(agent.turns, None)
        agent.request, agent.retries = None, 0
        if turn is None:
            del self.agents[agent.key]
            self.on_agent_done(agent)
        elif turn[3] and self._max_think_s:
            think_s = min(turn[3], self._max_think_s)
            agent.think_s += think_s
            self.most_think_s = max(self.most_think_s, agent.think_s)
            self.clock.at(self.clock.now + think_s, self._arrive, agent)
        else:
            self._submit(agent)
