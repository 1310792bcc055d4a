"""A decode instance wakes only at steps where a request joins or finishes, and jumps over the rest.

That is possible because each request is charged for its mean context in all of its steps, so every step
between two such wakings takes the same time.
"""

from collections.abc import Callable
from dataclasses import dataclass
from heapq import heappop, heappush
from math import ceil

from twin.cost.instance import InstanceCost
from twin.simulator.clock import Clock
from twin.simulator.hardware import SimulatedEngine
from twin.simulator.instance import SimulatedInstance
from twin.simulator.links import carry
from twin.simulator.paths import KvPath
from twin.specs.policy import Switches


@dataclass(slots=True)
class DecodeJob:
    path: KvPath
    rank: int
    hbm_bytes: int
    attention_s: float
    """The job adds this much attention time to each step of its engine."""
    steps: int


class DecodeInstance(SimulatedInstance):
    def __init__(
        self,
        clock: Clock,
        cost: InstanceCost,
        engines: list[SimulatedEngine],
        switches: Switches,
        on_joined: Callable[[KvPath], None],
        on_finished: Callable[[KvPath], None],
        after_finishes: Callable[[], None],
    ) -> None:
        super().__init__(clock, cost, engines, switches)
        self.sequences = [0] * len(engines)
        """Each rank is running this many requests."""
        self._attention_s = [0.0] * len(engines)
        self._running = 0
        self._tokens_per_step = cost.mtp.tokens_per_step
        self._on_joined = on_joined
        self._on_finished = on_finished
        self._after_finishes = after_finishes

        self._joining: list[DecodeJob] = []
        self._finishing_at: dict[int, list[DecodeJob]] = {}
        self._finishing_steps: list[int] = []
        """The keys of `_finishing_at` are kept here as a heap."""

        # Step number `_step` began at `_step_began_s`, and each step since has taken `_step_s`.
        self._step = 0
        self._step_began_s = 0.0
        self._step_s = 0.0
        self._step_nic_bytes = 0.0
        self._wake_step: int | None = None
        self._alarm = 0
        """An alarm cannot be cancelled, so each has a number, and only the newest counts."""

    def receive(self, path: KvPath) -> None:
        """Take a prefilled request. It takes HBM for its whole answer too, so it is never preempted."""
        request = path.request
        hbm = path.decoder.hbm
        all_tokens = request.input_tokens + request.output_tokens
        mean_context = request.input_tokens + request.output_tokens / 2
        job = DecodeJob(
            path,
            rank=path.decoder.id.rank,
            hbm_bytes=all_tokens * self.cost.kv_bytes_per_token + self.cost.state_bytes,
            attention_s=self.cost.decode_attention_s(mean_context),
            steps=ceil((request.output_tokens - 1) / self._tokens_per_step),
        )
        if request.pinned_bytes:  # Most of the KV was retained in HBM, and the rest came straight there.
            hbm.free(request.pinned_bytes)
            hbm.take(job.hbm_bytes, self._join, job)
        else:
            hbm.take(job.hbm_bytes, self._copy_from_buffer, job)

    def _copy_from_buffer(self, job: DecodeJob) -> None:
        engine = job.path.decoder
        copied_s = carry(engine.from_buffer, job.path.prompt_bytes, self.clock.now, engine.least_s_per_byte)
        self.clock.at(copied_s, self._leave_buffer, job)

    def _leave_buffer(self, job: DecodeJob) -> None:
        self._join(job)
        job.path.decoder.node.buffer.free(job.path.prompt_bytes)

    def _join(self, job: DecodeJob) -> None:
        """Add the job to the batch at the start of the next step."""
        self._on_joined(job.path)
        self._joining.append(job)
        if len(self._joining) > 1:
            return
        next_step = self._step
        if self._running:
            next_step += ceil((self.clock.now - self._step_began_s) / self._step_s)
        else:
            self._step_began_s = self.clock.now
        if self._wake_step is None or next_step < self._wake_step:
            self._wake_at(next_step)

    def _wake_at(self, step: int) -> None:
        self._wake_step = step
        self._alarm += 1
        due_s = self._step_began_s + (step - self._step) * self._step_s
        now = self.clock.now
        self.clock.at(due_s if due_s > now else now, self._wake, self._alarm)

    def _wake(self, alarm: int) -> None:
        if alarm != self._alarm or self._wake_step is None:
            return
        now = self.clock.now
        self.nics.collective_bytes += (self._wake_step - self._step) * self._step_nic_bytes
        self._step = self._wake_step
        self._step_began_s = now
        self._wake_step = None

        finished = self._remove_finished()
        joined = self._add_joining()
        if self._running:
            step = self.cost.decode_step(max(self.sequences), self._running, max(self._attention_s))
            self._step_s = self.duration_s(step)
            self._step_nic_bytes = step.nic_bytes
            self._wake_at(self._finishing_steps[0])
        for job in joined:
            job.path.request.times.second_token_s = now + self._step_s
        for job in finished:
            job.path.decoder.hbm.free(job.hbm_bytes)
            self._on_finished(job.path)
        if finished:
            self._after_finishes()

    def _remove_finished(self) -> list[DecodeJob]:
        if self._step not in self._finishing_at:
            return []
        finished = self._finishing_at.pop(heappop(self._finishing_steps))
        for job in finished:
            self.sequences[job.rank] -= 1
            self._attention_s[job.rank] -= job.attention_s
        self._running -= len(finished)
        return finished

    def _add_joining(self) -> list[DecodeJob]:
        joined = self._joining
        self._joining = []
        for job in joined:
            self.sequences[job.rank] += 1
            self._attention_s[job.rank] += job.attention_s
            last_step = self._step + job.steps
            if last_step in self._finishing_at:
                self._finishing_at[last_step].append(job)
            else:
                self._finishing_at[last_step] = [job]
                heappush(self._finishing_steps, last_step)
        self._running += len(joined)
        return joined
