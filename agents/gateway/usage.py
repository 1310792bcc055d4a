"""The token counts in an engine's reply."""

from typing import Any, NamedTuple, Self

MAX_PLAUSIBLE_TOKENS = 10**8


class TokenUsage(NamedTuple):
    """A count is None if the engine left it out, or gave something that cannot be a count."""

    prompt_tokens: int | None = None
    cached_tokens: int | None = None
    completion_tokens: int | None = None

    @classmethod
    def of(cls, reply: Any) -> Self:
        cached_tokens = _count_at(reply, "kv_transfer_params", "remote_prefill_cached_tokens")
        if cached_tokens is None:
            cached_tokens = _count_at(reply, "usage", "prompt_tokens_details", "cached_tokens")
        return cls(
            prompt_tokens=_count_at(reply, "usage", "prompt_tokens"),
            cached_tokens=cached_tokens,
            completion_tokens=_count_at(reply, "usage", "completion_tokens"),
        )


def _count_at(value: Any, *path: str) -> int | None:
    for key in path:
        if not isinstance(value, dict):
            return None
        value = value.get(key)
    return value if type(value) is int and 0 <= value < MAX_PLAUSIBLE_TOKENS else None
