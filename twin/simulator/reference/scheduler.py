"""One engine's scheduler, which follows `Scheduler.schedule` in vLLM.

waiting -> loading -> ready -> running -> finished
   ^---------- preempted ---------'
"""

from collections import deque
from math import ceil

from twin.cost.batches import EngineBatch
from twin.cost.instance import InstanceCost
from twin.cost.packing import PassLimits, pack, reusable_tokens
from twin.scheduling.priority import enqueue
from twin.simulator.reference.blocks import KvBlocks
from twin.simulator.reference.hardware import ReferenceEngine
from twin.simulator.reference.links import Steps
from twin.simulator.reference.lockstep import SAME_INSTANT_S
from twin.simulator.reference.sequence import EngineSequence
from twin.simulator.reference.timeline import Track
from twin.specs.policy import Switches


class EngineScheduler:
    def __init__(self, engine: ReferenceEngine, cost: InstanceCost, switches: Switches) -> None:
        self.env = engine.hbm.env
        self.engine = engine
        self.cost = cost
        self.switches = switches
        self.blocks = KvBlocks(engine, cost)
        self.waiting = deque[EngineSequence]()
        """These sequences hold no HBM."""
        self.loading: set[EngineSequence] = set()
        """These have their HBM, and their owners are bringing KV into it."""
        self.ready = deque[EngineSequence]()
        """These have their HBM and their cached KV, and wait for a place in a step."""
        self.running: list[EngineSequence] = []
        """These are in the batch. The oldest is first."""
        self._tokens_per_step = cost.mtp.tokens_per_step

        # The step that has been scheduled last.
        self.decoding: list[EngineSequence] = []
        self.prompts: list[EngineSequence] = []
        self.packed = EngineBatch(chunks=[], tokens=0, prompts_s=0)
        """This has a chunk for each of the first prompts."""
        self.has_budget = True
        """The step completes all of its prompts, and has tokens to spare."""

    def submit(self, sequence: EngineSequence) -> None:
        enqueue(self.waiting, sequence, self.switches.class_overtakes)

    def start(self, sequence: EngineSequence, computed_tokens: int) -> None:
        """Take back an admitted sequence, which now has the KV of that many tokens in HBM."""
        self.loading.discard(sequence)
        sequence.computed_tokens = computed_tokens
        self.blocks.share(sequence, computed_tokens)
        enqueue(self.ready, sequence, self.switches.class_overtakes)

    def release(self, sequence: EngineSequence, cached_tokens: int) -> None:
        self.loading.discard(sequence)
        self.blocks.release(sequence, cached_tokens)

    def schedule(self) -> Steps:
        """Fill the next step: first with the running sequences, and then with new ones."""
        has_preempted = self._make_room()
        while not has_preempted and self.has_budget:
            if self.ready:
                self.running.append(self.ready.popleft())
                has_preempted = self._make_room()
            elif self.admit_next():
                # If the sequence has nothing to load, its owner starts it in time for this step.
                yield self.env.timeout(SAME_INSTANT_S)
            else:
                return

    def admit_next(self) -> bool:
        """Give HBM to the first waiting sequence, and return whether it got any. None may pass it."""
        self.engine.hbm.keeps_sequence_waiting = False
        sequences = len(self.loading) + len(self.ready) + len(self.running)
        if not self.waiting or sequences >= self.switches.batch_sequences:
            return False
        if not self.blocks.allocate(self.waiting[0]):
            self.engine.hbm.keeps_sequence_waiting = True
            return False
        sequence = self.waiting.popleft()
        if sequence.preempted_s is None:
            self.loading.add(sequence)
            sequence.admitted.succeed()
        else:
            sequence.request.show(Track.WAIT, "preempted", sequence.preempted_s)
            self.start(sequence, reusable_tokens(sequence.input_tokens, sequence.hbm_hit_tokens))
        return True

    @property
    def is_full(self) -> bool:
        """The step computes prompts, and its limits on tokens or on sequences leave others for later."""
        is_held_up = bool(self.waiting) and not self.engine.hbm.keeps_sequence_waiting
        return bool(self.prompts) and (is_held_up or not self.has_budget)

    def _make_room(self) -> bool:
        """Give the running sequences their HBM and their tokens for a step. Return whether any had to go."""
        sequences = len(self.running)
        while not self.blocks.grow(
            {each: self._room_after_step(each) for each in self.running if each.is_decoding}
        ):
            self._preempt(min(reversed(self.running), key=lambda sequence: sequence.priority))
        self._pack()
        return len(self.running) < sequences

    def _room_after_step(self, sequence: EngineSequence) -> int:
        """The newest token has no KV until the next step has taken it in."""
        generated_tokens = min(sequence.generated_tokens + self._tokens_per_step, sequence.output_tokens)
        return sequence.request.input_tokens + ceil(generated_tokens) - 1

    def _preempt(self, sequence: EngineSequence) -> None:
        """Free a sequence's HBM, and put it first in its class. It recomputes what is evicted meanwhile."""
        self.running.remove(sequence)
        sequence.generated_tokens = int(sequence.generated_tokens)
        tokens = sequence.request.input_tokens + int(sequence.generated_tokens)
        sequence.uses_cache = True
        self.blocks.release(sequence, tokens - 1 if sequence.is_decoding else sequence.computed_tokens)
        sequence.input_tokens = tokens
        sequence.started = False
        sequence.preempted_s = self.env.now
        sequence.request.preemptions += 1
        self.waiting.insert(sum(each.priority > sequence.priority for each in self.waiting), sequence)

    def _pack(self) -> None:
        """Share the token budget out. As in vLLM, a block can be hit as soon as its chunk is scheduled."""
        self.decoding = [each for each in self.running if each.is_decoding]
        self.prompts = [each for each in self.running if not each.is_decoding]
        budget = max(0, self.switches.batch_tokens - len(self.decoding) * (1 + self.cost.mtp.draft_tokens))
        limits = PassLimits(budget, PassLimits.of(self.switches).quota_s)
        self.packed = pack(self.cost, limits, self.prompts)
        for sequence, tokens in zip(self.prompts, self.packed.chunks, strict=False):
            self.blocks.share(sequence, sequence.computed_tokens + tokens)
        tokens_left = sum(each.input_tokens - each.computed_tokens for each in self.prompts)
        self.has_budget = tokens_left == self.packed.tokens < budget
