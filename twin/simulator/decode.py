"""A decode engine takes in a prompt that has come through its node's DRAM buffer."""

from collections.abc import Callable, Mapping

from twin.simulator.batching import BatchingInstance
from twin.simulator.clock import Clock
from twin.simulator.jobs import Job, JobEvents
from twin.simulator.links import carry
from twin.simulator.paths import KvPath


class BufferedDecode:
    def __init__(
        self,
        clock: Clock,
        instances: Mapping[str, BatchingInstance],
        on_joined: Callable[[KvPath], None],
        on_finished: Callable[[KvPath], None],
    ) -> None:
        self._clock = clock
        self._instances = instances
        self._on_joined = on_joined
        self._on_finished = on_finished
        self._events = JobEvents(self._copy_in, prefilled=lambda job: None, finished=self._finished)

    def receive(self, path: KvPath) -> None:
        """Take a request that has its first token, and whose KV has arrived."""
        request = path.request
        engine = path.decoder
        if request.pinned_bytes:
            engine.hbm.unpin(request.pinned_bytes)
        job = Job(path, engine, self._events, tokens_left=request.output_tokens - 1, caching=False)
        self._instances[engine.instance_name].submit(job)

    def _copy_in(self, job: Job) -> None:
        if job.path.request.pinned_bytes:
            # Most of the KV was retained in HBM, and the rest came straight there.
            self._join(job)
            return
        engine = job.engine
        copied_s = carry(engine.from_buffer, job.path.prompt_bytes, self._clock.now, engine.least_s_per_byte)
        self._clock.at(copied_s, self._leave_buffer, job)

    def _leave_buffer(self, job: Job) -> None:
        self._join(job)
        job.engine.node.buffer.free(job.path.prompt_bytes)

    def _join(self, job: Job) -> None:
        self._on_joined(job.path)
        job.computed_tokens = job.input_tokens
        self._instances[job.engine.instance_name].start(job)

    def _finished(self, job: Job) -> None:
        self._instances[job.engine.instance_name].release(job)
        self._on_finished(job.path)
