"""The twin joins a cluster's simulated parts to the real dispatcher, and leads each request through them."""

from math import isnan

from twin.cost.memory import MemoryLimits
from twin.scheduling.dispatcher import Dispatcher
from twin.scheduling.health import EngineHealth
from twin.simulator.agents import Agents
from twin.simulator.batching import BatchingInstance
from twin.simulator.clock import Clock
from twin.simulator.decode import BufferedDecode
from twin.simulator.faults import Faults
from twin.simulator.hardware import SimulatedHardware
from twin.simulator.history import PrefixHistory
from twin.simulator.instance import SimulatedInstance
from twin.simulator.layout import simulated_engines
from twin.simulator.paths import KvPath, Paths
from twin.simulator.prefill import PrefillInstance, TransferFailures
from twin.simulator.reads import StorageReads
from twin.simulator.request import Agent, AgentClass, Request, agent_classes
from twin.simulator.results.record import RequestLog, RunCounts
from twin.simulator.retention import KvRetention
from twin.simulator.retries import Retries
from twin.simulator.stock import RequestEvents, StockServing
from twin.specs.cluster import ClusterSpec
from twin.specs.plan import Plan
from twin.specs.topology import Topology
from twin.specs.workload import Workload


class Twin:
    """Each part is given only what it uses, and calls back here when its stage of a request has ended.

    A request goes through DRAM buffers, as told here, or through stock engines, as told in `stock.py`.
    It takes memory in one order (the reader's buffer, decode's buffer, prefill's HBM, decode's HBM), so no
    two requests can deadlock.
    """

    def __init__(
        self, cluster: ClusterSpec, topology: Topology, plan: Plan, workload: Workload | None = None
    ) -> None:
        """The workload gives only its classes. Whoever makes the twin starts the agents."""
        engine_map = simulated_engines(cluster, topology)
        switches = plan.switches
        clock = Clock()
        hardware = SimulatedHardware(engine_map)
        classes = agent_classes(workload) if workload else [AgentClass()]

        self.cluster = cluster
        self.clock = clock
        self.hardware = hardware
        self.log = RequestLog()
        self.transfer_failures = TransferFailures()
        self.history = PrefixHistory(cluster)
        self.paths = Paths(cluster, hardware, switches)
        self.agents = Agents(clock, cluster.calibration.front_end_s, classes, on_turn=self.submit)
        self.retention = KvRetention(clock, cluster, hardware.pools[cluster.decoding_role], switches)
        self.dispatcher = Dispatcher[Request](engine_map, plan, on_retained_kv_lost=self.retention.give_up)
        self.retries = Retries(clock, self.dispatcher, self.agents, self.dispatch)
        self.reads = StorageReads(clock, hardware.nodes(), self.read_done, on_stuck=self._read_stuck)
        self.faults = Faults(
            clock, hardware, self.reads, self.agents, self._flush, self._lose_instances, self.dispatch
        )
        self.instances = {
            name: SimulatedInstance(clock, pool.cost, engines, switches)
            for pool in hardware.pools.values()
            for name, engines in pool.engines_by_instance.items()
        }
        self.batching = {
            name: BatchingInstance(gpus, switches, self.dispatch) for name, gpus in self.instances.items()
        }
        # A prefill instance can run either way, since a live cluster's policy can change.
        self.prefill_instances = {
            name: PrefillInstance(gpus, switches, self.transfer_failures, self.prefilled, self.dispatch)
            for name, gpus in self.instances.items()
            if engine_map.instances[name].role == "prefill"
        }
        self.decode = BufferedDecode(clock, self.batching, self.joined, self.finished)
        events = RequestEvents(
            self.reads.start,
            self.prompt_computed,
            self.first_token,
            self.joined,
            self.finished,
            self.dispatch,
        )
        self.stock = StockServing(clock, self.batching, self.paths, self.transfer_failures, events)
        self.follow(plan)

    @property
    def counts(self) -> RunCounts:
        return RunCounts.total_of([each.counts for each in self.agents.classes])

    # A request's life, in order.

    def submit(self, agent: Agent) -> None:
        """Give the dispatcher an agent's turn, which has just passed the front end."""
        agent.agent_class.counts.submitted += 1
        if self._is_rejected(agent):
            self.agents.end_turn(agent)
            return
        request = Request(agent)
        self.history.look_up(request)
        agent.request = request
        retained = self.retention.take(request) if self.retention.enabled else None
        if retained:
            request.retained_by = retained.engine.id
        self.dispatcher.submit(request)
        if retained and request.retained_by:
            self.retention.claim(request, retained)
            self.batching[retained.engine.instance_name].watch_hbm(retained.engine.rank)
        self.dispatch()

    def dispatch(self, _: None = None) -> None:
        """Start every request that the dispatcher can place now."""
        for request in self.dispatcher.dispatch():
            request.times.placed_s = self.clock.now
            path = self.paths.choose(request)
            if not path.is_buffered:
                self.stock.submit(path)
                continue
            if request.retained_by:
                self.retention.hand_over(request)
                path.decoder.node.retained_sent_bytes += path.inbound_bytes
            self.reads.start(path)

    def read_done(self, path: KvPath) -> None:
        """Hand the request to prefill, once decode has room for the KV that prefill will send it."""
        request = path.request
        request.times.read_done_s = self.clock.now
        if request.read_ahead_tokens:  # Its read may have been holding other requests back.
            self.clock.at(self.clock.now, self.dispatch, None)
        self.dispatcher.read_done(request)
        if not path.is_buffered:
            self.stock.read_done(path)
            return
        instance = self.prefill_instances[path.prefiller.instance_name]
        if path.decode_read_bytes or request.pinned_bytes:
            instance.admit(path)
        else:
            path.decoder.node.buffer.take(path.prompt_bytes, instance.admit, path)

    def prefilled(self, path: KvPath, sent_s: float) -> None:
        """Note the request's first token, and hand it to decode when its KV arrives there at `sent_s`."""
        request = path.request
        self.prompt_computed(path)
        self.first_token(path)
        if path.prefill_read_bytes:
            path.prefiller.node.buffer.free(path.prefill_read_bytes)
        if request.output_tokens > 1 and not request.lost:
            self.clock.at(sent_s, self.decode.receive, path)
            return
        if request.pinned_bytes:
            self.clock.at(sent_s, path.decoder.hbm.unpin, request.pinned_bytes)
        else:
            self.clock.at(sent_s, path.decoder.node.buffer.free, path.prompt_bytes)
        self.joined(path)
        self.finished(path)

    def prompt_computed(self, path: KvPath) -> None:
        self.dispatcher.prefill_done(path.request)
        if not path.request.lost:
            self.paths.cache_prompt(path)
            self.history.add_prompt(path.request)

    def first_token(self, path: KvPath) -> None:
        path.request.times.first_token_s = self.clock.now

    def joined(self, path: KvPath) -> None:
        """Start to write the prompt's new blocks, now that the engine that decodes has them."""
        if not path.request.lost:
            self.paths.write_prompt(path, self.clock.now)

    def finished(self, path: KvPath) -> None:
        """Record the request, write its last blocks to storage, and let its agent go on."""
        request = path.request
        self.dispatcher.finished(request)
        if request.lost:
            return
        now = self.clock.now
        agent_class = request.agent.agent_class
        self.log.add(request, request.output_tokens, request.times, now, agent_class.index)
        agent_class.counts.add_completed(request, path.local_hits, request.preemptions)
        if self.retention.enabled and path.is_buffered and request.output_tokens > 1:
            self.retention.retain(request, path.decoder)
        self.paths.cache_answer(path)
        self.paths.write_answer(path, now)
        request.agent.stored_s = path.stored_s
        self.history.add_answer(request, now)
        self.agents.end_turn(request.agent)

    def _is_rejected(self, agent: Agent) -> bool:
        """Count the agent's turn as rejected if it could never fit in memory, and return whether it is."""
        turn = agent.turn
        if turn.input_tokens + turn.output_tokens <= self._safe_tokens:
            return False
        limit = self.limits.exceeded(turn.input_tokens, turn.output_tokens)
        if limit:
            agent.agent_class.counts.reject(limit, turn.input_tokens, turn.output_tokens)
        return limit is not None

    def _read_stuck(self, path: KvPath) -> None:
        self.retries.time_out(path.request)
        if not path.is_buffered:
            self.clock.at(self.clock.now, self.stock.abandon, path)

    # Changes to the cluster.

    def follow(self, plan: Plan) -> None:
        self.dispatcher.follow(plan)
        switches = self.dispatcher.plan.switches
        self.limits = MemoryLimits(self.cluster, switches)
        self._safe_tokens = self.limits.safe_tokens
        self.paths = Paths(self.cluster, self.hardware, switches)
        self.stock.paths = self.paths
        self.retention.follow(switches)
        for name, gpus in self.instances.items():
            gpus.follow(switches)
            self.batching[name].follow(switches)
        for instance in self.prefill_instances.values():
            instance.follow(switches)
        self.dispatch()

    def _flush(self) -> None:
        """Empty every cache, as new weights do."""
        self.history.flush(self.clock.now)
        self._clear_caches(set(self.instances))

    def _lose_instances(self, names: set[str]) -> None:
        """Stop instances, and cut off their requests. Any router notices that, so every policy does."""
        self._clear_caches(names)
        self.dispatcher.set_health(dict.fromkeys(names, EngineHealth.DEAD))
        requests = [agent.request for agent in self.agents.active.values() if agent.request]
        for request in requests:
            if request in self.dispatcher.placed and _still_needs(request, names):
                self.retries.lose(request)

    def _clear_caches(self, instances: set[str]) -> None:
        self.retention.forget(instances)
        for engine in self.hardware.engines():
            if engine.instance_name in instances:
                engine.is_warm = False
                engine.cache.clear()
                engine.node.cache.clear()


def _still_needs(request: Request, instances: set[str]) -> bool:
    return any(
        engine.id.instance in instances
        for role, engine in request.placed_on.items()
        if role != "prefill" or isnan(request.times.first_token_s)
    )
