"""Filler log-probabilities. Each depends only on a token and its position, so every engine gives the same."""

from typing import NamedTuple
from zlib import crc32

from agents.emulator.answer import TOKEN
from agents.emulator.request import Json
from agents.emulator.tokens import count_tokens, split_tokens, token_id

_LOWEST_LOGPROB = -10
_CRC_RANGE = 2**32


class ScoredToken(NamedTuple):
    id: int
    text: str
    offset: int
    """The token starts here in the prompt and its answer, in characters."""
    logprob: float | None
    """The prompt's first token has none, because nothing predicts it."""


def score_prompt(prompt: bytes) -> list[ScoredToken]:
    scored = []
    offset = 0
    for position, token in enumerate(split_tokens(prompt)):
        text = token.decode(errors="replace")
        logprob = _logprob(token, position) if position else None
        scored.append(ScoredToken(token_id(token), text, offset, logprob))
        offset += len(text)
    return scored


def score_answer(prompt: bytes, places: range, first_offset: int) -> list[ScoredToken]:
    """Score the tokens at these places of a filler answer, whose text starts at `first_offset`."""
    token = TOKEN.encode()
    prompt_tokens = count_tokens(prompt)
    return [
        ScoredToken(
            token_id(token), TOKEN, first_offset + place * len(TOKEN), _logprob(token, prompt_tokens + place)
        )
        for place in places
    ]


def vllm_prompt_logprobs(prompt: bytes) -> list[Json | None]:
    """Return vLLM's field `prompt_logprobs`. Each of the prompt's tokens is the likeliest in its place."""
    entries: list[Json | None] = [None]
    for token in score_prompt(prompt)[1:]:
        entries.append({str(token.id): {"logprob": token.logprob, "rank": 1, "decoded_token": token.text}})
    return entries


def _logprob(token: bytes, position: int) -> float:
    return round(_LOWEST_LOGPROB * crc32(token, position) / _CRC_RANGE, 6)
