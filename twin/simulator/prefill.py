"""A prefill instance with DRAM buffers runs passes. Its engines each pack a batch, and wait for the slowest.

A request's cached KV enters HBM, and its KV leaves for decode, in one of three ways:

    layerwise:   a layer at a time, during the pass
    blocking:    whole, before and after the pass, while the GPUs wait
    background:  whole, before and after the pass, while the GPUs do other work
"""

from collections import deque
from collections.abc import Callable
from dataclasses import dataclass, field
from random import Random

from twin.cost.batches import PrefillBatch
from twin.cost.instance import StepCost
from twin.cost.packing import PassLimits, pack, reusable_tokens
from twin.scheduling.priority import Prioritised, enqueue
from twin.simulator.hardware import SimulatedEngine
from twin.simulator.instance import SimulatedInstance
from twin.simulator.links import Link, carry
from twin.simulator.paths import KvPath
from twin.specs.policy import Switches


class PrefillJob(Prioritised):
    def __init__(self, path: KvPath) -> None:
        request = path.request
        self.priority = request.priority
        self.overtaken = 0
        self.path = path
        self.input_tokens = request.input_tokens
        self.computed_tokens = reusable_tokens(request.input_tokens, request.hit_tokens)
        self.started = False
        self.hbm_bytes = 0
        """A job that is not layerwise holds this much HBM, for the whole of its KV."""
        self.sent_s = 0.0
        """The links will have carried a layerwise job's KV to decode by this time, if compute keeps up."""


class PrefillPass:
    def __init__(self, started_s: float) -> None:
        self.started_s = started_s
        self.streamed_s = started_s
        """The last KV that comes layer by layer has arrived at this time."""
        self.loaded_s = started_s
        """The last KV that the pass must wait for has arrived at this time."""
        self.batch = PrefillBatch()
        self.fullness = 0.0
        """The engines use this share of their quota on average. One that leaves work waiting is full."""
        self.streaming: list[KvPath] = []
        """These requests have KV that comes layer by layer."""
        self.finishing: list[PrefillJob] = []


@dataclass
class TransferFailures:
    """Each transfer from prefill to decode fails with this chance, and is then sent again."""

    chance: float = 0.0
    random: Random = field(default_factory=lambda: Random(0))

    def attempts(self, receiver: SimulatedEngine) -> int:
        """Return how often one transfer is sent, and count its failures against the engine that receives."""
        attempts = 1
        while self.chance and self.random.random() < self.chance:
            receiver.failed_transfers += 1
            attempts += 1
        return attempts


class PrefillInstance:
    def __init__(
        self,
        gpus: SimulatedInstance,
        switches: Switches,
        failures: TransferFailures,
        on_prefilled: Callable[[KvPath, float], None],
        after_pass: Callable[[], None],
    ) -> None:
        """`on_prefilled` is given each request that a pass finishes, and when its KV will reach decode."""
        self.gpus = gpus
        self.clock = gpus.clock
        self.cost = gpus.cost
        self.queues = {engine: deque[PrefillJob]() for engine in gpus.engines}
        self.follow(switches)
        self._failures = failures
        self._on_prefilled = on_prefilled
        self._after_pass = after_pass
        self._running = False
        self._pass = PrefillPass(started_s=0.0)

    def follow(self, switches: Switches) -> None:
        self._class_overtakes = switches.class_overtakes
        self._limits = PassLimits.of(switches)

    def in_pass(self, engine: SimulatedEngine) -> int:
        """Return how many of the engine's requests the present pass will finish."""
        return len([job for job in self._pass.finishing if job.path.prefiller is engine])

    def admit(self, path: KvPath) -> None:
        """Take a request whose cached KV is in a DRAM buffer, and for which decode has room."""
        job = PrefillJob(path)
        if path.loading == "layerwise":
            self._enqueue(job)
        else:
            job.hbm_bytes = job.input_tokens * self.cost.kv_bytes_per_token + self.cost.state_bytes
            path.prefiller.hbm.take(job.hbm_bytes, self._on_hbm_taken, job)

    def _on_hbm_taken(self, job: PrefillJob) -> None:
        path = job.path
        path.prefiller.cache.shrink_to(path.prefiller.hbm.free_bytes)
        if path.loading == "background" and path.inbound_bytes:
            self.clock.at(self._load(path, path.inbound_bytes), self._enqueue, job)
        else:
            self._enqueue(job)

    def _enqueue(self, job: PrefillJob) -> None:
        queue = self.queues[job.path.prefiller]
        enqueue(queue, job, self._class_overtakes, started=1 if queue and queue[0].started else 0)
        if not self._running:
            self._running = True
            # The pass starts as an event, so that requests that are ready at the same instant share it.
            self.clock.at(self.clock.now, self._start_pass, None)

    def _start_pass(self, _: None) -> None:
        now = self.clock.now
        this_pass = PrefillPass(now)
        self._pass = this_pass
        for engine, queue in self.queues.items():
            if queue:
                self._pack(engine, queue, this_pass)
        if not this_pass.batch.all_tokens:
            self._running = False
            self.gpus.set_prompt_load(in_pass=0, fullness=0)
            return
        step = self.cost.prefill_pass(this_pass.batch)
        end_s = self._book_pipeline(this_pass, step)
        self.gpus.set_prompt_load(in_pass=1, fullness=this_pass.fullness)
        self.clock.at(end_s, self._end_pass, this_pass)

    def _pack(self, engine: SimulatedEngine, queue: deque[PrefillJob], this_pass: PrefillPass) -> None:
        """Add one engine's batch to the pass, and book the loads that go with it."""
        batch = pack(self.cost, self._limits, queue)
        this_pass.batch.add_engine(batch)
        for chunk_tokens in batch.chunks:
            job = queue[0]
            path = job.path
            if not job.started:
                job.started = True
                path.request.times.prefill_started_s = self.clock.now
                self._load_for_pass(path, path.inbound_bytes, this_pass)
            elif path.prompt_bytes * engine.copies > engine.hbm.capacity_bytes:
                # The prompt is too long to stay in HBM between passes, so each chunk loads it again.
                computed_bytes = path.prompt_bytes * job.computed_tokens / job.input_tokens
                self._load_for_pass(path, computed_bytes, this_pass)
            job.computed_tokens += chunk_tokens
            if job.computed_tokens == job.input_tokens:
                this_pass.finishing.append(queue.popleft())

        leaves_work = queue or engine.hbm.waiting
        used_share = 1.0 if leaves_work else min(1.0, batch.prompts_s / self._limits.quota_s)
        this_pass.fullness += used_share / len(self.queues)

    def _book_pipeline(self, this_pass: PrefillPass, step: StepCost) -> float:
        """Book the collectives and sends that run beside the pass's loads, and return when the pass ends."""
        now = self.clock.now
        layers = self.cost.layers
        compute_s = self.gpus.duration_s(step)
        stream_s = this_pass.streamed_s - now

        # Sends can at most double a link's time for the loads, so most links cannot hold the pass up.
        collectives_s = step.nic_bytes / self.cost.network.nic_bytes_per_s
        loads_s = {}
        if 2 * stream_s + collectives_s > compute_s:
            harmless_until_s = now + (stream_s - collectives_s) / 2
            for path in this_pass.streaming:
                for link, _ in path.inbound:
                    if link.free_s > harmless_until_s:
                        loads_s[link] = link.free_s - now
        self.gpus.nics.book_collectives(now, step.nic_bytes)
        contended_s = self._book_sends(this_pass, loads_s)

        # Loading and computing are a pipeline: the slower stage runs through, and the other adds one layer.
        compute_bound_s = compute_s + stream_s / layers
        load_bound_s = max(stream_s, contended_s) + compute_s / layers
        return this_pass.loaded_s + max(compute_bound_s, load_bound_s)

    def _book_sends(self, this_pass: PrefillPass, loads_s: dict[Link, float]) -> float:
        """Book the layerwise sends, and return how long the loads take on the links that they share.

        `loads_s` has each link's time for the loads alone. Collectives have been booked since, and go first.
        """
        now = self.clock.now
        before_sends_s = {link: link.free_s - now for link in loads_s} if loads_s else {}
        slowest_send_s = 0.0
        for job in this_pass.finishing:
            if job.path.loading == "layerwise":
                job.sent_s = self._send(job.path)
                slowest_send_s = max(slowest_send_s, job.sent_s - now)

        contended_s = 0.0
        for link, before_s in before_sends_s.items():
            # The last two layers leave after the last load, and a slower link elsewhere holds more back.
            sends_s = (link.free_s - now - before_s) * max(0.0, 1 - 2 / self.cost.layers)
            if sends_s:
                sends_s *= (link.free_s - now) / slowest_send_s
            # The loads get at least half of what collectives leave.
            contended_s = max(contended_s, before_s + min(sends_s, loads_s[link]))
        return contended_s

    def _load_for_pass(self, path: KvPath, size_bytes: float, this_pass: PrefillPass) -> None:
        if not size_bytes:
            return
        if path.loading == "layerwise":
            this_pass.streaming.append(path)
            this_pass.streamed_s = max(this_pass.streamed_s, self._load(path, size_bytes))
        elif path.loading == "blocking":
            this_pass.loaded_s = max(this_pass.loaded_s, self._load(path, size_bytes))

    def _load(self, path: KvPath, size_bytes: float) -> float:
        """Book cached KV into prefill's HBM, and return when it will have arrived."""
        return carry(path.inbound, size_bytes, self.clock.now, path.prefiller.least_s_per_byte)

    def _send(self, path: KvPath) -> float:
        """Book the request's KV to decode, and return when it will have arrived."""
        if not path.outbound_bytes:  # I/O is free, so it must not wait for the collectives on the NIC.
            return self.clock.now
        attempts = self._failures.attempts(path.decoder)
        least_s_per_byte = path.prefiller.least_s_per_byte / path.prefiller.copies
        return carry(path.outbound, attempts * float(path.outbound_bytes), self.clock.now, least_s_per_byte)

    def _end_pass(self, this_pass: PrefillPass) -> None:
        now = self.clock.now
        resume_s = now
        for job in this_pass.finishing:
            path = job.path
            if path.loading == "layerwise":
                # The last layer can leave only after it has been computed.
                last_layer_s = (job.sent_s - this_pass.started_s) / self.cost.layers
                sent_s = max(job.sent_s, now + last_layer_s)
            else:
                sent_s = self._send(path)
                self.clock.at(sent_s, path.prefiller.hbm.free, job.hbm_bytes)
                if path.loading == "blocking":
                    resume_s = max(resume_s, sent_s)
            self._on_prefilled(path, sent_s)
        self._after_pass()
        self.clock.at(resume_s, self._start_pass, None)
