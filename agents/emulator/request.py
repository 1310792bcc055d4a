"""A request as an emulated engine holds it, whichever API it arrived through."""

import time
from dataclasses import dataclass, field
from typing import Any

from agents.emulator.refusal import RefusalError
from agents.emulator.template import Conversation, ToolCall
from agents.emulator.tokens import count_tokens

Json = dict[str, Any]
DEFAULT_MAX_TOKENS = 16
MAX_SAMPLES = 128


@dataclass(eq=False, kw_only=True)
class Completion:
    body: Json
    request_id: str
    prompts: list[bytes]
    output_tokens: int
    """The answer has this length. Filler text always runs to the request's limit."""
    samples: int = 1
    conversation: Conversation | None = None
    forced_call: ToolCall | None = None
    wants_prompt_logprobs: bool = False
    given_priority: int | None = None
    """The request's priority in the engine's own terms, if its API passes one to the scheduler."""

    rank: int = 0
    began_at: float = field(default_factory=time.monotonic)
    has_kv: bool = False
    computed_prompt: bool = False
    """This engine computed the prompt's KV, and did not get it from a prefill engine."""
    cached_tokens: int = 0
    cache_write_tokens: int = 0
    """This many of the prompt's tokens were new to the cache, in whole blocks."""
    reply_fields: Json = field(default_factory=dict)
    """The engine's transfer protocol adds these to an unstreamed reply."""

    @property
    def prompt_tokens(self) -> int:
        return sum(count_tokens(prompt) for prompt in self.prompts)

    @property
    def choices(self) -> int:
        return len(self.prompts) * self.samples

    @property
    def is_streamed(self) -> bool:
        return bool(self.body.get("stream"))

    @property
    def tool_call(self) -> ToolCall | None:
        """The call that is the answer. One token cannot hold a call, so such an answer is cut-off text."""
        return self.forced_call if self.output_tokens > 1 else None


def output_tokens_of(limit: object, min_tokens: int | None = None) -> int:
    if limit is None:
        limit = DEFAULT_MAX_TOKENS
    if type(limit) is not int or limit < 1 or (min_tokens or 0) > limit:
        raise RefusalError("max_tokens must be at least 1, and no less than min_tokens")
    return limit


def samples_of(body: Json) -> int:
    samples = body.get("n")
    if samples is None:
        return 1
    if type(samples) is not int or not 1 <= samples <= MAX_SAMPLES:
        raise RefusalError(f"n must be from 1 to {MAX_SAMPLES}")
    return samples


def priority_of(body: Json) -> int | None:
    priority = body.get("priority")
    return None if priority is None else int(priority)
