"""A completion request as an emulated engine holds it, and the checks that every engine makes."""

import time
from dataclasses import dataclass, field
from http import HTTPStatus
from typing import Any

import orjson
from aiohttp import web

from agents.emulator.store import TOKEN_BYTES

Json = dict[str, Any]
DEFAULT_MAX_TOKENS = 16
MAX_SAMPLES = 128


@dataclass
class Completion:
    body: Json
    is_chat: bool
    rank: int
    prompts: list[bytes]
    output_tokens: int
    began_at: float = field(default_factory=time.monotonic)
    cached_tokens: int = 0
    reply_fields: Json = field(default_factory=dict)
    """The protocol adds these to an unstreamed reply."""

    @property
    def prompt_tokens(self) -> int:
        return sum(max(1, len(prompt) // TOKEN_BYTES) for prompt in self.prompts)

    @property
    def samples(self) -> int:
        return self.body.get("n") or 1

    @property
    def choices(self) -> int:
        return len(self.prompts) * self.samples


def refusal(message: str, kind: type[web.HTTPError] = web.HTTPBadRequest) -> web.HTTPError:
    """Return an error in the engines' format, whose type is named like `BadRequestError`."""
    status = HTTPStatus(kind.status_code)
    error_type = status.phrase.replace(" ", "").removesuffix("Error") + "Error"
    error = {"message": message, "type": error_type, "param": None, "code": status.value}
    return kind(text=orjson.dumps({"error": error}).decode(), content_type="application/json")


def output_tokens_of(body: Json, is_chat: bool) -> int:
    """Return the answer's length. An emulated answer always runs to the request's limit."""
    limit = body.get("max_completion_tokens") if is_chat else None
    if limit is None:
        limit = body.get("max_tokens")
    if limit is None:
        limit = DEFAULT_MAX_TOKENS
    if type(limit) is not int or limit < 1 or (body.get("min_tokens") or 0) > limit:
        raise refusal("max_tokens must be at least 1, and no less than min_tokens")
    return limit


def check_samples(body: Json) -> None:
    if body.get("n") is not None and not 1 <= body["n"] <= MAX_SAMPLES:
        raise refusal(f"n must be from 1 to {MAX_SAMPLES}")


def prompts_of(body: Json, is_chat: bool) -> list[bytes]:
    """Return each prompt's text. As with a real chat template, a next turn begins with this one's text."""
    if is_chat:
        history = "".join(f"<{message['role']}>{message.get('content')}\n" for message in body["messages"])
        return [f"{history}<assistant>".encode()]
    prompt = body["prompt"]
    is_batch = isinstance(prompt, list) and not isinstance(prompt[0], int)
    prompts = [_encode(each) for each in prompt] if is_batch else [_encode(prompt)]
    if not all(prompts):
        raise refusal("a prompt is empty")
    return prompts


def _encode(prompt: str | list[int]) -> bytes:
    if isinstance(prompt, str):
        return prompt.encode()
    return b"".join((token_id % 256**TOKEN_BYTES).to_bytes(TOKEN_BYTES) for token_id in prompt)
