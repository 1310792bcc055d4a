"""Chunked prefill: which waiting prompts one engine computes in its next pass.

A pass is limited in new tokens, and by the DualPath paper's quota on attention time, which makes engines in
lockstep finish at about the same time. `pack` applies the limits to a real queue. `prompts_per_pass` applies
them to an endless queue of equal prompts, for the closed forms.
"""

from collections.abc import Iterable
from math import inf
from typing import Final, Protocol, Self

from twin.cost.batches import EngineBatch, PrefillBatch
from twin.cost.instance import InstanceCost
from twin.specs.policy import EngineSettings
from twin.specs.traffic import MeanPrompt

CHUNK_STEP_TOKENS: Final = 64
"""The quota cuts a prompt at a multiple of this many new tokens."""


class PassLimits:
    """The most that one engine may put into one prefill pass."""

    def __init__(self, batch_tokens: int, quota_s: float = inf) -> None:
        self.batch_tokens = batch_tokens
        self.quota_s = quota_s

    @classmethod
    def of(cls, settings: EngineSettings) -> Self:
        return cls(settings.batch_tokens, settings.quota_s or inf)


class QueuedPrompt(Protocol):
    """The packer reads these attributes of a waiting request, and changes none of them."""

    @property
    def input_tokens(self) -> int: ...

    @property
    def computed_tokens(self) -> int:
        """The tokens whose KV exists. The count starts at `reusable_tokens`, and grows with each chunk."""

    @property
    def started(self) -> bool:
        """An earlier pass has computed a chunk of this prompt."""


def reusable_tokens(input_tokens: int, hit_tokens: int) -> int:
    """Return the cached tokens that prefill may skip. It always computes the last, to get the logits."""
    return hit_tokens if hit_tokens < input_tokens else input_tokens - 1


def pack(cost: InstanceCost, limits: PassLimits, queue: Iterable[QueuedPrompt]) -> EngineBatch:
    """Fill one engine's pass, first come, first served. The prompt that overflows a limit gives a chunk.

    The caller then adds each chunk to its prompt's `computed_tokens`, and removes the finished prompts.
    """
    batch_tokens = limits.batch_tokens
    quota_s = limits.quota_s
    chunks: list[int] = []
    tokens = 0
    attention_s = 0.0
    host_s = 0.0
    for prompt in queue:
        computed = prompt.computed_tokens
        input_tokens = prompt.input_tokens
        remaining = input_tokens - computed
        chunk = remaining if tokens + remaining <= batch_tokens else batch_tokens - tokens
        chunk_s = cost.attention.prefill_s(computed, chunk)
        if attention_s + chunk_s > quota_s:
            # An empty pass takes one step whatever it costs, so that every prompt gets through.
            smallest = 0 if chunks else min(chunk, CHUNK_STEP_TOKENS)
            chunk = max(smallest, _chunk_within(cost, computed, chunk, quota_s - attention_s))
            chunk_s = cost.attention.prefill_s(computed, chunk)
        if not chunk:
            break
        chunks.append(chunk)
        tokens += chunk
        attention_s += chunk_s
        if not prompt.started:
            host_s += input_tokens * cost.prompt_token_s
        if chunk < remaining:
            break
    return EngineBatch(chunks, tokens, attention_s + host_s)


def _chunk_within(cost: InstanceCost, computed: int, too_many: int, budget_s: float) -> int:
    """Return the largest chunk of whole steps, below `too_many` tokens, whose attention fits the budget."""
    fitting_steps = 0
    most_steps = (too_many - 1) // CHUNK_STEP_TOKENS
    while fitting_steps < most_steps:
        steps = (fitting_steps + most_steps) // 2 + 1
        if cost.attention.prefill_s(computed, steps * CHUNK_STEP_TOKENS) > budget_s:
            most_steps = steps - 1
        else:
            fitting_steps = steps
    return fitting_steps * CHUNK_STEP_TOKENS


def new_tokens(prompt: MeanPrompt) -> float:
    """Return the tokens that prefill computes for a prompt, which are at least one."""
    return max(1, prompt.input_tokens - prompt.hit_tokens)


def prompts_per_pass(cost: InstanceCost, limits: PassLimits, prompt: MeanPrompt) -> float:
    """Return the mean number of prompts that `pack` puts into a pass when the queue never empties."""
    new = new_tokens(prompt)
    within_tokens = limits.batch_tokens / new
    quota_tokens = new * limits.quota_s / cost.attention.prefill_s(prompt.hit_tokens, new)
    # The quota cuts a prompt at a whole step, which loses half of one, but every pass takes at least one.
    within_quota = max(quota_tokens - CHUNK_STEP_TOKENS / 2, min(new, CHUNK_STEP_TOKENS)) / new
    return min(within_tokens, within_quota)


def uniform_batch(cost: InstanceCost, prompt: MeanPrompt, prompts: float, engines: float) -> PrefillBatch:
    """Return a pass in which `engines` engines each compute `prompts` equal prompts, or a part of one."""
    tokens = prompts * new_tokens(prompt)
    return PrefillBatch(
        tokens=tokens,
        all_tokens=tokens * engines,
        sequences=prompts,
        prompts_s=prompts * _prompt_s(cost, prompt),
    )


def full_batch(cost: InstanceCost, limits: PassLimits, prompt: MeanPrompt) -> PrefillBatch:
    """Return the mean pass of an instance whose queues never empty."""
    return uniform_batch(cost, prompt, prompts_per_pass(cost, limits, prompt), engines=cost.layout.dp)


def _prompt_s(cost: InstanceCost, prompt: MeanPrompt) -> float:
    """Return the time of one prompt's attention and of the host's work on it."""
    new = new_tokens(prompt)
    host_s = (prompt.hit_tokens + new) * cost.prompt_token_s
    return host_s + cost.attention.prefill_s(prompt.hit_tokens, new)
