"""The gateway keeps a served request's token counts and times, and never its text."""

from typing import NamedTuple

from agents.gateway.tokens.prefixes import Prompt
from twin.specs.roles import Role


class ServedRequest(NamedTuple):
    """The token counts are the engines' own, and None if they gave none. Times are by `time.monotonic`."""

    prompt: Prompt
    reads: dict[Role, int]
    """Each pool was asked to read this many tokens from storage."""
    prompt_tokens: int | None
    cached_tokens: int | None
    output_tokens: int | None
    handed_over: bool
    arrived_at: float
    placed_at: float
    first_token_at: float | None
    """This is unknown if one engine served the whole request, and did not stream it."""
    ended_at: float
    read_ended_at: float | None = None
    class_name: str | None = None
    response_key: int | None = None
    """A prompt that goes on from this request's stored response begins with this key."""

    @property
    def ttft_s(self) -> float | None:
        return None if self.first_token_at is None else self.first_token_at - self.arrived_at

    @property
    def tpot_s(self) -> float | None:
        if self.first_token_at is None or self.output_tokens is None or self.output_tokens <= 1:
            return None
        return (self.ended_at - self.first_token_at) / (self.output_tokens - 1)
