"""The work in one step of an instance.

An instance's data-parallel engines run in lockstep, so most of a step's time is set by the busiest of them.
The experts are shared, so their time is set by the total. Counts are floats because closed forms use means.
"""

from typing import NamedTuple


class EngineBatch:
    """The prompt chunks that one engine computes in one prefill pass."""

    def __init__(self, chunks: list[int], tokens: int, prompts_s: float) -> None:
        self.chunks = chunks
        """These are each prompt's new tokens, in the queue's order. Only the last can be left unfinished."""
        self.tokens = tokens
        self.prompts_s = prompts_s
        """This is the time of the chunks' attention, and of the host's work on prompts that start now."""


class PrefillBatch:
    """The prompt chunks of a whole instance. Every field but `all_tokens` is the largest over its engines."""

    def __init__(
        self, tokens: float = 0.0, all_tokens: float = 0.0, sequences: float = 0.0, prompts_s: float = 0.0
    ) -> None:
        self.tokens = tokens
        self.all_tokens = all_tokens
        self.sequences = sequences
        self.prompts_s = prompts_s

    def add_engine(self, engine: EngineBatch) -> None:
        self.all_tokens += engine.tokens
        if engine.tokens > self.tokens:
            self.tokens = float(engine.tokens)
        if len(engine.chunks) > self.sequences:
            self.sequences = float(len(engine.chunks))
        if engine.prompts_s > self.prompts_s:
            self.prompts_s = engine.prompts_s


class DecodeBatch(NamedTuple):
    """The running sequences of a whole instance. The fields are `InstanceCost.decode_step`'s arguments."""

    sequences: float
    all_sequences: float
    attention_s: float
