"""The work in one step of an instance.

An instance's data-parallel engines run in lockstep, so most of a step's time is set by the busiest of them.
The experts are shared, so their time is set by the total. Counts are floats because closed forms use means.
"""

from dataclasses import dataclass, field
from typing import NamedTuple


@dataclass(slots=True)
class EngineBatch:
    """The prompt chunks that one engine computes in one prefill pass."""

    chunks: list[int] = field(default_factory=list)
    """The new tokens of each prompt, from the head of the queue. Only the last can be left unfinished."""
    tokens: int = 0
    prompts_s: float = 0
    """The time of the chunks' attention, and of the host's work on prompts that start in this pass."""


@dataclass(slots=True)
class PrefillBatch:
    """The prompt chunks of a whole instance. Every field but `all_tokens` is the largest over its engines."""

    tokens: float = 0
    all_tokens: float = 0
    sequences: float = 0
    prompts_s: float = 0

    def add_engine(self, engine: EngineBatch) -> None:
        self.all_tokens += engine.tokens
        if engine.tokens > self.tokens:
            self.tokens = engine.tokens
        if len(engine.chunks) > self.sequences:
            self.sequences = len(engine.chunks)
        if engine.prompts_s > self.prompts_s:
            self.prompts_s = engine.prompts_s


class DecodeBatch(NamedTuple):
    """The running sequences of a whole instance. The fields are `InstanceCost.decode_step`'s arguments."""

    sequences: float
    all_sequences: float
    attention_s: float
