"""The token counts in an engine's reply."""

from typing import Any, NamedTuple

MAX_PLAUSIBLE_TOKENS = 10**8


class TokenUsage(NamedTuple):
    """A count is None if the engine left it out, or gave something that cannot be a count."""

    prompt_tokens: int | None = None
    """These are all of the prompt's tokens, the cached ones included."""
    cached_tokens: int | None = None
    cache_write_tokens: int | None = None
    completion_tokens: int | None = None

    def updated_by(self, newer: "TokenUsage") -> "TokenUsage":
        """Return these counts with those that a later event of the same stream gives."""
        return TokenUsage(*(old if new is None else new for old, new in zip(self, newer, strict=True)))


NO_USAGE = TokenUsage()


def count_in(counts: Any, name: str) -> int | None:
    value = counts.get(name) if isinstance(counts, dict) else None
    return value if type(value) is int and 0 <= value < MAX_PLAUSIBLE_TOKENS else None
