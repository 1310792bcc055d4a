"""A request's way through stock engines, which have no DRAM buffers and no Layer Blocks.

    colocated:  take HBM -> load what HBM lacks -> compute the prompt -> decode
    prefill:    take HBM -> load what HBM lacks -> compute the prompt -> hold its KV until decode has it
    decode:     take HBM -> pull what HBM lacks from prefill's GPUs, as with NIXL -> decode

An engine looks a prompt up when it admits the request, so a prefix can be evicted while the request waits.
The client gets the first token from the engine that decodes, so after prefill it waits for the pull too.
"""

from collections.abc import Callable, Mapping
from dataclasses import dataclass

from twin.cost.packing import reusable_tokens
from twin.simulator.batching import BatchingInstance
from twin.simulator.clock import Clock
from twin.simulator.jobs import Job, JobEvents
from twin.simulator.links import carry
from twin.simulator.paths import KvPath, Paths
from twin.simulator.prefill import TransferFailures


@dataclass
class RequestEvents:
    """The twin is told of a request's stages through these."""

    read: Callable[[KvPath], None]
    """The twin starts the path's read, and calls `read_done` or `abandon` when that ends."""
    prompt_computed: Callable[[KvPath], None]
    first_token: Callable[[KvPath], None]
    joined: Callable[[KvPath], None]
    finished: Callable[[KvPath], None]
    dispatch: Callable[[], None]
    """A request has finished outside any step, so the dispatcher may have room for another."""


class StockServing:
    def __init__(
        self,
        clock: Clock,
        instances: Mapping[str, BatchingInstance],
        paths: Paths,
        failures: TransferFailures,
        events: RequestEvents,
    ) -> None:
        self.paths = paths
        """The twin replaces these when the plan changes."""
        self._clock = clock
        self._instances = instances
        self._failures = failures
        self._events = events
        self._colocated = JobEvents(self._look_up, self._answer_here, self._finished)
        self._prefill = JobEvents(self._look_up, self._prefilled, self._hand_off)
        self._decode = JobEvents(self._pull, prefilled=lambda job: None, finished=self._finished)
        self._reading: dict[KvPath, Job] = {}
        self._awaiting_pull: dict[KvPath, Job] = {}

    def submit(self, path: KvPath) -> None:
        if path.is_colocated:
            job = Job(path, path.prefiller, self._colocated, max(1, path.request.output_tokens), caching=True)
        else:
            job = Job(path, path.prefiller, self._prefill, tokens_left=1, caching=self.paths.has_local_cache)
        self._instance_of(job).submit(job)

    def read_done(self, path: KvPath) -> None:
        """Bring the cached prefix into HBM. As in vLLM, all of it must first be in the node's own DRAM."""
        job = self._reading.pop(path)
        if path.peer_bytes:
            self._clock.at(carry(path.from_peer, path.peer_bytes, self._clock.now), self._load, job)
        else:
            self._load(job)

    def _load(self, job: Job) -> None:
        path = job.path
        instance = self._instance_of(job)
        if path.inbound_bytes:
            self._clock.at(carry(path.inbound, path.inbound_bytes, self._clock.now), instance.start, job)
        else:
            instance.start(job)

    def abandon(self, path: KvPath) -> None:
        """Free the HBM of a request whose read will never end."""
        job = self._reading.pop(path)
        self._instance_of(job).release(job)

    def _look_up(self, job: Job) -> None:
        path = job.path
        request = path.request
        self.paths.find_stock_prefix(path, job.hbm_hit_tokens)
        job.computed_tokens = reusable_tokens(request.input_tokens, request.hit_tokens)
        request.times.admission_wait_s = self._clock.now - request.times.placed_s
        self._reading[path] = job
        self._events.read(path)

    def _prefilled(self, job: Job) -> None:
        self._events.prompt_computed(job.path)

    def _answer_here(self, job: Job) -> None:
        self._events.prompt_computed(job.path)
        self._events.first_token(job.path)
        self._events.joined(job.path)

    def _hand_off(self, prefill_job: Job) -> None:
        path = prefill_job.path
        self._awaiting_pull[path] = prefill_job
        tokens_left = max(0, path.request.output_tokens - 1)
        job = Job(path, path.decoder, self._decode, tokens_left, prefill_job.caching)
        self._instance_of(job).submit(job)

    def _pull(self, job: Job) -> None:
        path = job.path
        missing_bytes = self.paths.bytes_of(job.input_tokens - job.hbm_hit_tokens)
        if not missing_bytes:
            self._pulled(job)
            return
        # The slower of the two engines sets the pace of one transfer.
        sending_s_per_byte = path.prefiller.least_s_per_byte / path.prefiller.copies * path.decoder.copies
        least_s_per_byte = max(sending_s_per_byte, path.decoder.least_s_per_byte)
        size_bytes = self._failures.attempts(path.decoder) * missing_bytes
        arrived_s = carry(path.outbound, size_bytes, self._clock.now, least_s_per_byte)
        self._clock.at(arrived_s, self._pulled, job)

    def _pulled(self, job: Job) -> None:
        path = job.path
        prefill_job = self._awaiting_pull.pop(path)
        self._leave_dead_blocks(prefill_job, answer_tokens=0)
        self._release(prefill_job, self.paths.in_full_blocks(job.input_tokens))
        self._events.first_token(path)
        self._events.joined(path)
        job.computed_tokens = job.input_tokens
        self._instance_of(job).start(job)
        if not job.tokens_left:
            self._events.dispatch()

    def _finished(self, job: Job) -> None:
        request = job.path.request
        self._leave_dead_blocks(job, request.output_tokens)
        self._release(job, request.input_tokens + request.output_tokens)
        self._events.finished(job.path)

    def _leave_dead_blocks(self, job: Job, answer_tokens: int) -> None:
        request = job.path.request
        if request.lost or not job.caching:
            return
        computed_tokens = answer_tokens
        if job.engine is job.path.prefiller:
            computed_tokens += request.input_tokens - request.hit_tokens
        job.engine.blocks.cache_dead_blocks(
            answer_tokens=answer_tokens if request.agent.block_tokens else 0,
            window_tokens=computed_tokens if self.paths.caches_windows else 0,
        )

    def _release(self, job: Job, cached_tokens: int) -> None:
        self._instance_of(job).release(job, 0 if job.path.request.lost else cached_tokens)

    def _instance_of(self, job: Job) -> BatchingInstance:
        return self._instances[job.engine.instance_name]
