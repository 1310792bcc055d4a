"""A decode instance runs one step after another, each over all of its running sequences."""

from collections.abc import Callable
from dataclasses import dataclass

from simpy import Event

from twin.cost.instance import StepCost
from twin.simulator.reference.hardware import ReferenceEngine
from twin.simulator.reference.links import Steps
from twin.simulator.reference.lockstep import SAME_INSTANT_S, LockstepGpus
from twin.simulator.reference.request import ReferenceRequest
from twin.simulator.reference.timeline import Track


@dataclass(eq=False)
class RunningSequence:
    request: ReferenceRequest
    on_growth: Callable[[float], None]
    last_token: Event
    steps: int = 0
    generated_tokens: float = 1
    """Prefill gave the first token. With MTP each step adds its mean yield, so the count is fractional."""

    @property
    def context_tokens(self) -> float:
        return self.request.input_tokens + self.generated_tokens


class DecodeProcess:
    def __init__(self, gpus: LockstepGpus) -> None:
        self.env = gpus.env
        self.gpus = gpus
        self.cost = gpus.cost
        self.batches: dict[ReferenceEngine, list[RunningSequence]] = {engine: [] for engine in gpus.engines}
        self._tokens_per_step = gpus.cost.mtp.tokens_per_step
        self._has_work = self.env.event()
        self.env.process(self._run())

    def decode(
        self, request: ReferenceRequest, engine: ReferenceEngine, on_growth: Callable[[float], None]
    ) -> Event:
        """Add a request to the next step, and return the event of its last token.

        After each step, `on_growth` is told how many tokens long the request has become.
        """
        sequence = RunningSequence(request, on_growth, self.env.event())
        self.batches[engine].append(sequence)
        if not self._has_work.triggered:
            self._has_work.succeed()
        return sequence.last_token

    def _run(self) -> Steps:
        while True:
            if not any(self.batches.values()):
                self._has_work = self.env.event()
                yield self._has_work
            yield self.env.timeout(SAME_INSTANT_S)
            started_s = self.env.now
            stepping = {engine: list(batch) for engine, batch in self.batches.items() if batch}
            yield from self.gpus.compute(self._step_cost(list(stepping.values())))
            for engine, batch in stepping.items():
                for sequence in batch:
                    self._advance(sequence, engine, started_s)

    def _step_cost(self, batches: list[list[RunningSequence]]) -> StepCost:
        attention_s = [
            sum(self.cost.decode_attention_s(sequence.context_tokens) for sequence in batch)
            for batch in batches
        ]
        sizes = [len(batch) for batch in batches]
        return self.cost.decode_step(max(sizes), sum(sizes), max(attention_s))

    def _advance(self, sequence: RunningSequence, engine: ReferenceEngine, started_s: float) -> None:
        request = sequence.request
        sequence.steps += 1
        sequence.generated_tokens = min(1 + sequence.steps * self._tokens_per_step, request.output_tokens)
        request.show(Track.COMPUTE, "decode step", started_s)
        if sequence.steps == 1:
            request.times.second_token_s = self.env.now
        sequence.on_growth(sequence.context_tokens)
        if sequence.generated_tokens == request.output_tokens:
            self.batches[engine].remove(sequence)
            sequence.last_token.succeed()
