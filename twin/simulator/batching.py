"""An instance that batches as vLLM and SGLang do, whatever its role.

Each step advances every running job, and fills the rest of its token budget with chunks of prompts. So a
prompt slows the jobs that decode beside it. A stock engine admits jobs only between steps, so one with KV to
load misses the step that admits it.

A step with prompts is an event of its own. Without prompts the instance jumps to the next step at which a
job joins, finishes or runs out of HBM. That is possible because each job is charged for its mean context in
all of its steps, so every step in between takes the same time.
"""

from array import array
from bisect import insort
from collections.abc import Callable
from functools import partial
from math import ceil, isnan

from twin.cost.batches import DecodeBatch, PrefillBatch
from twin.cost.instance import StepCost
from twin.cost.packing import PassLimits, pack, reusable_tokens
from twin.scheduling.priority import enqueue
from twin.simulator.engine_queues import EngineQueues
from twin.simulator.hardware import SimulatedEngine
from twin.simulator.instance import SimulatedInstance
from twin.simulator.jobs import Job
from twin.simulator.ranks import RankMaximum, RankMinimum
from twin.specs.policy import Switches


class BatchingInstance:
    def __init__(self, gpus: SimulatedInstance, switches: Switches, after_step: Callable[[], None]) -> None:
        """`after_step` is called after each step in which a job has been prefilled or has finished."""
        cost = gpus.cost
        self.queues = [EngineQueues(engine, cost) for engine in gpus.engines]
        """Each data-parallel rank has its queues here."""
        self._gpus = gpus
        self._clock = gpus.clock
        self._cost = cost
        self._tokens_per_step = cost.mtp.tokens_per_step
        self._gathering_steps = cost.gathering_steps
        self._after_step = after_step
        self.follow(switches)

        self._sequences = RankMaximum(len(self.queues))
        self._attention_s = RankMaximum(len(self.queues))
        self._full_steps = RankMinimum(len(self.queues))
        self._running = 0

        self._ranks_to_admit: dict[EngineQueues, None] = {}
        """These ranks may be able to admit a job before the next step."""
        self._ranks_with_prompts: dict[EngineQueues, None] = {}
        self._prefilling: list[Job] = []
        """The step under way computes the last chunk of these jobs' prompts."""
        self._joining: list[Job] = []
        self._gathering: list[Job] = []
        """These jobs have arrived at a colocated instance, and join its queues before `_gathered_step`."""
        self._gathered_step = 0
        self._finishing_at: dict[int, list[Job]] = {}
        self._finishing_steps = array("q")
        """The keys of `_finishing_at` are kept here in order."""

        # Step number `_step` began at `_step_began_s`, and each step since has taken `_step_s`.
        self._step = 0
        self._step_began_s = 0.0
        self._step_s = 0.0
        self._step_nic_bytes = 0.0
        self._step_has_prompts = False
        self._is_between_steps = False
        self._wake_step: int | None = None
        """This is None while the instance is idle."""
        self._alarm = 0
        """An alarm cannot be cancelled, so each has a number, and only the newest counts."""

    def follow(self, switches: Switches) -> None:
        self._class_overtakes = switches.class_overtakes
        self._most_sequences = switches.batch_sequences
        self._limits = PassLimits.of(switches)

    # A job's life.

    def submit(self, job: Job) -> None:
        if not (self._running and job.path.is_colocated and self._gathering_steps):
            self._add_waiting(job)
            return
        if not self._gathering:
            self._gathered_step = self._next_step() + self._gathering_steps
            self._wake_by(self._gathered_step)
        self._gathering.append(job)

    def _end_gathering(self) -> None:
        gathered = self._gathering
        self._gathering = []
        for job in gathered:
            self._add_waiting(job)

    def _add_waiting(self, job: Job) -> None:
        queues = self.queues[job.engine.rank]
        enqueue(queues.waiting, job, self._class_overtakes)
        self._try_to_admit(queues)

    def start(self, job: Job) -> None:
        """Let an admitted job compute the rest of its prompt or, if there is none, join the next step."""
        if job.caching:
            # A later job is admitted only once this one's chunks are scheduled, and can then hit them.
            job.engine.blocks.share(job.path.request, job.allocation)
        if job.computed_tokens < job.input_tokens:
            queues = self.queues[job.engine.rank]
            if self._is_between_steps:  # It has just had its turn among the waiting jobs.
                queues.prompts.append(job)
            else:
                started = 1 if queues.prompts and queues.prompts[0].started else 0
                enqueue(queues.prompts, job, self._class_overtakes, started)
            self._ranks_with_prompts[queues] = None
        elif self._has_prompt(job):
            self._joining.append(job)
        self._wake_by(self._next_step())

    def release(self, job: Job, cached_tokens: int = 0) -> None:
        """Free a job's HBM, and leave that many of its tokens in the prefix cache."""
        queues = self.queues[job.engine.rank]
        queues.grow_to(self._next_step())
        queues.release(job, cached_tokens if job.caching else 0)
        self._try_to_admit(queues)

    def catch_up(self) -> None:
        """Count the HBM that running jobs have grown into, before someone reads how full it is."""
        step = self._next_step()
        for queues in self.queues:
            queues.grow_to(step)

    def in_last_chunk(self, engine: SimulatedEngine) -> int:
        """Return how many of the engine's prompts the step under way will finish."""
        return sum(job.engine is engine for job in self._prefilling)

    def watch_hbm(self, rank: int) -> None:
        """Wake in time to preempt, now that more of a rank's HBM is held."""
        full_step = self.queues[rank].full_step()
        self._full_steps.set(rank, full_step)
        if self._wake_step is not None and full_step < self._wake_step:
            self._wake_by(max(int(full_step), self._next_step()))

    def _try_to_admit(self, queues: EngineQueues) -> None:
        """Admit jobs before the next step, or at once if their KV waits in a DRAM buffer."""
        if not queues.waiting:
            return
        if queues.waiting[0].path.is_buffered:
            self._admit(queues)
        else:
            self._ranks_to_admit[queues] = None
            self._wake_by(self._next_step())

    def _admit_between_steps(self) -> None:
        while self._ranks_to_admit:
            queues = next(iter(self._ranks_to_admit))
            self._admit(queues)
            del self._ranks_to_admit[queues]

    def _admit(self, queues: EngineQueues) -> None:
        queues.grow_to(self._next_step())
        while queues.waiting and (job := queues.admit_next(self._most_sequences, self._limits.batch_tokens)):
            if job.preemptions:
                job.computed_tokens = reusable_tokens(job.input_tokens, job.hbm_hit_tokens)
                self.start(job)
            else:
                job.events.admitted(job)
        queues.engine.hbm.on_free = partial(self._try_to_admit, queues) if queues.lacks_hbm else None
        self.watch_hbm(queues.engine.rank)

    def _has_prompt(self, job: Job) -> bool:
        """Note that the job's whole prompt is in HBM, and return whether it goes on to decode."""
        job.is_prefilled = True
        if not job.tokens_left:
            self.queues[job.engine.rank].finished.add(job)
            job.events.finished(job)
        return job.tokens_left > 0

    def _preempt(self, job: Job, queues: EngineQueues) -> None:
        """Free a job's HBM, and put it first in its class. It will recompute what is evicted meanwhile."""
        request = job.path.request
        self._finishing_at[job.last_step].remove(job)
        self._leave(job, queues)
        generated_tokens = int((self._step - job.joined_step) * self._tokens_per_step)
        request.own_tokens = job.input_tokens + generated_tokens
        request.preemptions += 1
        job.engine.preemptions += 1
        job.preemptions += 1
        job.caching = True
        job.started = False
        job.tokens_left -= generated_tokens
        job.input_tokens += generated_tokens + 1  # The newest token has no KV yet.
        ahead = sum(each.priority > job.priority for each in queues.waiting)
        queues.waiting.insert(ahead, job)
        queues.engine.hbm.on_free = None
        queues.release(job, cached_tokens=job.input_tokens - 1)

    # Steps.

    def _next_step(self) -> int:
        """Return the number of the first step that has not begun."""
        if self._wake_step is None or self._is_between_steps:
            return self._step
        if self._step_has_prompts or self._wake_step == self._step:
            return self._wake_step
        step = self._step + ceil((self._clock.now - self._step_began_s) / self._step_s)
        return step if step < self._wake_step else self._wake_step

    def _wake_by(self, step: int) -> None:
        if self._is_between_steps:
            return
        if self._wake_step is None:
            # The step starts as an event, so that jobs that are ready at the same instant share it.
            self._step_began_s = self._clock.now
        elif step >= self._wake_step:
            return
        self._wake_at(step)

    def _wake_at(self, step: int) -> None:
        self._wake_step = step
        self._alarm += 1
        due_s = self._step_began_s + (step - self._step) * self._step_s
        now = self._clock.now
        self._clock.at(due_s if due_s > now else now, self._wake, self._alarm)

    def _wake(self, alarm: int) -> None:
        if alarm != self._alarm or self._wake_step is None:
            return
        self._gpus.nics.collective_bytes += (self._wake_step - self._step) * self._step_nic_bytes
        self._step = self._wake_step
        self._step_began_s = self._clock.now

        self._is_between_steps = True
        has_news = bool(self._prefilling)
        if has_news:
            self._end_prefills()
        if self._finishing_steps and self._finishing_steps[0] == self._step:
            has_news = True
            self._end_answers()
        if has_news:
            self._after_step()
        joined = self._add_joining()
        if self._gathering and (self._step >= self._gathered_step or not self._running):
            self._end_gathering()
        if self._ranks_to_admit:
            self._admit_between_steps()
            joined += self._add_joining()
        if self._full_steps.smallest <= self._step:
            self._make_room()
            joined += self._add_joining()
        self._is_between_steps = False

        self._begin_step()
        for job in joined:
            times = job.path.request.times
            if isnan(times.second_token_s):
                times.second_token_s = self._step_began_s + self._step_s

    def _end_prefills(self) -> None:
        prefilled = self._prefilling
        self._prefilling = []
        for job in prefilled:
            job.tokens_left -= 1
            if not job.is_prefilled:
                job.events.prefilled(job)
            if self._has_prompt(job):
                self._joining.append(job)

    def _end_answers(self) -> None:
        for job in self._finishing_at.pop(self._finishing_steps.pop(0)):
            self._leave(job, self.queues[job.engine.rank])
            job.events.finished(job)

    def _leave(self, job: Job, queues: EngineQueues) -> None:
        rank = job.engine.rank
        queues.stop(job, self._step)
        self._running -= 1
        self._sequences.add(rank, -1.0)
        self._attention_s.add(rank, -job.attention_s)
        self._full_steps.set(rank, queues.full_step())

    def _add_joining(self) -> list[Job]:
        joined = self._joining
        self._joining = []
        for job in joined:
            rank = job.engine.rank
            queues = self.queues[rank]
            queues.grow_to(self._step)
            queues.running[job] = None
            job.joined_step = self._step
            job.last_step = self._step + ceil(job.tokens_left / self._tokens_per_step)
            job.attention_s = self._cost.decode_attention_s(job.input_tokens + (job.tokens_left + 1) / 2)
            self._sequences.add(rank, 1.0)
            self._attention_s.add(rank, job.attention_s)
            self._full_steps.set(rank, queues.full_step())
            if (finishing := self._finishing_at.get(job.last_step)) is not None:
                finishing.append(job)
            else:
                self._finishing_at[job.last_step] = [job]
                insort(self._finishing_steps, job.last_step)
        self._running += len(joined)
        return joined

    def _make_room(self) -> None:
        """Preempt jobs on each rank whose running jobs lack the HBM for this step."""
        for rank, queues in enumerate(self.queues):
            if self._full_steps.values[rank] > self._step:
                continue
            queues.grow_to(self._step)
            while queues.full_step() <= self._step and (victim := queues.victim()):
                self._preempt(victim, queues)
            if queues.waiting:
                self._admit(queues)
            self._full_steps.set(rank, max(queues.full_step(), self._step + 1))

    def _begin_step(self) -> None:
        had_prompts = self._step_has_prompts
        self._step_has_prompts = bool(self._ranks_with_prompts)
        if self._step_has_prompts:
            self._begin_step_with_prompts()
            return
        if had_prompts:
            self._gpus.set_prompt_load(in_pass=0, fullness=0)
        if not self._running:
            self._gpus.in_steps.set(self._clock.now, 0)
            self._wake_step = None
            return
        step = self._cost.decode_step(self._sequences.largest, self._running, self._attention_s.largest)
        last_step = self._finishing_steps[0]
        if self._gathering and self._gathered_step < last_step:
            last_step = self._gathered_step
        full_step = self._full_steps.smallest
        self._run(step, until_step=last_step if last_step < full_step else int(full_step))

    def _begin_step_with_prompts(self) -> None:
        batch = PrefillBatch()
        ranks = list(self._ranks_with_prompts)
        for queues in ranks:
            self._pack(queues, batch)
        if self._running:
            running = DecodeBatch(self._sequences.largest, self._running, self._attention_s.largest)
            step = self._cost.mixed_step(batch, running)
        else:
            step = self._cost.prefill_pass(batch)
        self._run(step, until_step=self._step + 1)

        # A rank that leaves prompts for a later step is full.
        full_ranks = sum(bool(each.prompts or (each.waiting and not each.lacks_hbm)) for each in ranks)
        self._gpus.set_prompt_load(in_pass=1, fullness=full_ranks / len(self.queues))
        for queues in ranks:
            self._try_to_admit(queues)

    def _pack(self, queues: EngineQueues, batch: PrefillBatch) -> None:
        """Add one rank's chunks to the step. Its running jobs have the first call on the token budget."""
        running_tokens = len(queues.running) * self._cost.queries
        limits = PassLimits(max(1, self._limits.batch_tokens - running_tokens), self._limits.quota_s)
        packed = pack(self._cost, limits, queues.prompts)
        batch.add_engine(packed)
        for chunk_tokens in packed.chunks:
            job = queues.prompts[0]
            if not (job.started or job.is_prefilled):
                job.path.request.times.prefill_started_s = self._clock.now
            job.started = True
            job.computed_tokens += chunk_tokens
            if job.computed_tokens == job.input_tokens:
                self._prefilling.append(queues.prompts.popleft())
        if not queues.prompts:
            del self._ranks_with_prompts[queues]

    def _run(self, step: StepCost, until_step: int) -> None:
        gpus = self._gpus
        if not gpus.in_steps.share:
            gpus.in_steps.set(self._clock.now, 1)
        self._step_s = gpus.duration_s(step)
        self._step_nic_bytes = step.nic_bytes
        self._wake_at(until_step)
