"""The twin joins a cluster's simulated parts to the real dispatcher, and leads each request through them."""

from twin.cost.memory import MemoryLimits
from twin.scheduling.dispatcher import Dispatcher
from twin.scheduling.health import EngineHealth
from twin.scheduling.ticket import Stage
from twin.simulator.agents import Agents
from twin.simulator.clock import Clock
from twin.simulator.decode import DecodeInstance
from twin.simulator.faults import Faults
from twin.simulator.hardware import SimulatedHardware
from twin.simulator.instance import SimulatedInstance
from twin.simulator.layout import simulated_engines
from twin.simulator.paths import KvPath, Paths
from twin.simulator.prefill import PrefillInstance, TransferFailures
from twin.simulator.reads import StorageReads
from twin.simulator.request import Agent, Request
from twin.simulator.results.record import RequestLog, RunCounts
from twin.simulator.retention import KvRetention
from twin.simulator.retries import Retries
from twin.simulator.store import StoreContents
from twin.specs.cluster import ClusterSpec
from twin.specs.plan import Plan
from twin.specs.topology import Topology


class Twin:
    """Each part is given only what it uses, and calls back here when its stage of a request has ended.

    A request takes memory in one order (the reader's buffer, decode's buffer, prefill's HBM, decode's HBM),
    so no two requests can deadlock.
    """

    def __init__(
        self, cluster: ClusterSpec, topology: Topology, plan: Plan, max_think_s: float | None = None
    ) -> None:
        engine_map = simulated_engines(cluster, topology)
        switches = plan.switches
        clock = Clock()
        hardware = SimulatedHardware(engine_map)
        prefill = hardware.pools["prefill"]
        decode = hardware.pools["decode"]

        self.cluster = cluster
        self.clock = clock
        self.hardware = hardware
        self.log = RequestLog()
        self.counts = RunCounts()
        self.transfer_failures = TransferFailures()
        self.store = StoreContents(cluster)
        self.agents = Agents(clock, cluster.calibration.request_s, max_think_s, on_turn=self.submit)
        self.retention = KvRetention(clock, cluster, decode, switches)
        self.dispatcher = Dispatcher[Request](engine_map, plan, on_retained_kv_lost=self.retention.give_up)
        self.retries = Retries(clock, self.dispatcher, self.agents, self.counts, self.dispatch)
        self.reads = StorageReads(clock, hardware.nodes(), self.read_done, on_stuck=self.retries.time_out)
        self.faults = Faults(
            clock, hardware, self.reads, self.agents, self._flush, self._lose_instances, self.dispatch
        )
        self.prefill_instances = {
            name: PrefillInstance(
                clock, prefill.cost, engines, switches, self.transfer_failures, self.prefilled, self.dispatch
            )
            for name, engines in prefill.engines_by_instance.items()
        }
        self.decode_instances = {
            name: DecodeInstance(
                clock, decode.cost, engines, switches, self.joined, self.finished, self.dispatch
            )
            for name, engines in decode.engines_by_instance.items()
        }
        self.instances: dict[str, SimulatedInstance] = {**self.prefill_instances, **self.decode_instances}
        self.follow(plan)

    # A request's life, in order.

    def submit(self, agent: Agent) -> None:
        """Give the dispatcher an agent's turn, which has just passed the front end."""
        self.counts.submitted += 1
        if self._is_rejected(agent):
            self.agents.end_turn(agent)
            return
        request = Request(agent, agent.turn.hit_tokens)
        request.hit_tokens = self.store.look_up(request)
        agent.request = request
        retained = self.retention.take(request) if self.retention.enabled else None
        if retained:
            request.retained_by = retained.engine.id
        self.dispatcher.submit(request)
        if retained and request.retained_by:
            self.retention.claim(request, retained)
        self.dispatch()

    def dispatch(self, _: None = None) -> None:
        """Start every request that the dispatcher can place now."""
        for request in self.dispatcher.dispatch():
            request.times.placed_s = self.clock.now
            path = self.paths.choose(request)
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
        instance = self.prefill_instances[path.prefiller.id.instance]
        if path.decode_read_bytes or request.pinned_bytes:
            instance.admit(path)
        else:
            path.decoder.node.buffer.take(path.prompt_bytes, instance.admit, path)

    def prefilled(self, path: KvPath, sent_s: float) -> None:
        """Note the request's first token, and hand it to decode when its KV arrives there at `sent_s`."""
        request = path.request
        request.times.first_token_s = self.clock.now
        self.dispatcher.prefill_done(request)
        if path.prefill_read_bytes:
            path.prefiller.node.buffer.free(path.prefill_read_bytes)
        self.paths.cache_locally(path)
        self.store.add_prompt(request)
        if request.output_tokens > 1 and not request.lost:
            self.clock.at(sent_s, self.decode_instances[path.decoder.id.instance].receive, path)
            return
        if request.pinned_bytes:
            self.clock.at(sent_s, path.decoder.hbm.free, request.pinned_bytes)
        else:
            self.clock.at(sent_s, path.decoder.node.buffer.free, path.prompt_bytes)
        self.joined(path)
        self.finished(path)

    def joined(self, path: KvPath) -> None:
        """Start to write the prompt's new blocks, now that decode has them."""
        if not path.request.lost:
            self.paths.write_prompt(path, self.clock.now)

    def finished(self, path: KvPath) -> None:
        """Record the request, write its last blocks to storage, and let its agent go on."""
        request = path.request
        self.dispatcher.finished(request)
        if request.lost:
            return
        now = self.clock.now
        self.log.add(request.input_tokens, request.hit_tokens, request.output_tokens, request.times, now)
        self.counts.add_local_hits(path.local_hits)
        if self.retention.enabled and request.output_tokens > 1:
            self.retention.retain(request, path.decoder)
        self.paths.write_answer(path, now)
        request.agent.stored_s = path.stored_s
        self.store.add_answer(request, now)
        self.agents.end_turn(request.agent)

    def _is_rejected(self, agent: Agent) -> bool:
        """Count the agent's turn as rejected if it could never fit in memory, and return whether it is."""
        turn = agent.turn
        if turn.input_tokens + turn.output_tokens <= self.limits.safe_tokens:
            return False
        limit = self.limits.exceeded(turn.input_tokens, turn.output_tokens)
        if limit:
            self.counts.reject(limit, turn.input_tokens, turn.output_tokens)
        return limit is not None

    # Changes to the cluster.

    def follow(self, plan: Plan) -> None:
        self.dispatcher.follow(plan)
        switches = self.dispatcher.plan.switches
        self.limits = MemoryLimits(self.cluster, switches)
        self.paths = Paths(self.cluster, self.hardware, switches)
        self.retention.follow(switches)
        for instance in self.instances.values():
            instance.follow(switches)
        self.dispatch()

    def _flush(self) -> None:
        """Empty every cache, as new weights do."""
        self.store.flush(self.clock.now)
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
            if engine.id.instance in instances:
                engine.cache.clear()
                engine.node.cache.clear()


def _still_needs(request: Request, instances: set[str]) -> bool:
    if request.stage is Stage.PREFILLING and request.placed_on["prefill"].id.instance in instances:
        return True
    return request.placed_on["decode"].id.instance in instances
