"""One batching engine's queues, and the HBM that its running jobs fill token by token.

The names and rules are those of vLLM's scheduler: `waiting` jobs are admitted in order while HBM and the
token budget last, and when HBM runs out the newest job of the lowest class is preempted.
"""

from collections import deque
from math import inf

from twin.cost.instance import InstanceCost
from twin.simulator.hardware import SimulatedEngine
from twin.simulator.jobs import NOTHING_ALLOCATED, Job


class EngineQueues:
    def __init__(self, engine: SimulatedEngine, cost: InstanceCost) -> None:
        self.engine = engine
        self.waiting = deque[Job]()
        """These jobs hold no HBM yet."""
        self.prompts = deque[Job]()
        """These jobs are admitted, and have part of their prompt left to compute."""
        self.running: dict[Job, None] = {}
        """These jobs decode. The oldest is first."""
        self.admitted = 0
        """This many jobs hold HBM: those in `prompts` and `running`, and those whose KV is on its way."""
        self.finished: set[Job] = set()
        """These are counted too, but have left the batch. Prefill's jobs wait so for decode to pull."""
        self.lacks_hbm = False
        """The first waiting job does not fit."""
        self._growth_bytes = round(cost.mtp.tokens_per_step * cost.kv_bytes_per_token)
        """Each running job takes this much more HBM in each step."""
        self._grown_to_step = 0

    def grow_to(self, step: int) -> None:
        """Give the running jobs their HBM for every step before that one."""
        if step > self._grown_to_step:
            if self.running:
                self.engine.blocks.grow((step - self._grown_to_step) * len(self.running) * self._growth_bytes)
            self._grown_to_step = step

    def full_step(self) -> float:
        """Return the first step for which the running jobs will lack HBM, if none of them leaves."""
        step_bytes = len(self.running) * self._growth_bytes
        if not step_bytes:
            return inf
        return float(self._grown_to_step + self.engine.hbm.unheld_bytes // step_bytes)

    def admit_next(self, most_sequences: int, batch_tokens: int) -> Job | None:
        """Give HBM to the first waiting job and return that job, if the next step has room for it."""
        self.lacks_hbm = False
        sequences = self.admitted - len(self.finished)
        if sequences >= most_sequences or (self.prompts and self._prompt_tokens() >= batch_tokens):
            return None
        job = self.waiting[0]
        request = job.path.request
        blocks = self.engine.blocks
        hit_tokens = blocks.held_tokens(request) if job.caching else 0
        next_step_bytes = len(self.running) * self._growth_bytes
        allocation = blocks.allocate(request, job.input_tokens, job.caching, next_step_bytes)
        if allocation is None:
            self.lacks_hbm = True
            return None
        job.allocation = allocation
        job.hbm_hit_tokens = hit_tokens
        self.admitted += 1
        return self.waiting.popleft()

    def stop(self, job: Job, step: int) -> None:
        """Take a job out of the batch before that step. It keeps the HBM that it has grown into."""
        self.grow_to(step)
        del self.running[job]
        job.allocation.own_bytes += (step - job.joined_step) * self._growth_bytes

    def release(self, job: Job, cached_tokens: int) -> None:
        allocation = job.allocation
        job.allocation = NOTHING_ALLOCATED
        self.admitted -= 1
        if self.finished:
            self.finished.discard(job)
        self.engine.blocks.release(job.path.request, allocation, cached_tokens)

    def victim(self) -> Job | None:
        """Return the job to preempt. One that has the engine to itself would gain nothing, and runs on."""
        if self.admitted == 1 and not self.engine.hbm.pinned_bytes:
            return None
        return min(reversed(self.running), key=lambda job: job.priority)

    def _prompt_tokens(self) -> int:
        return sum(job.input_tokens - job.computed_tokens for job in self.prompts)
