"""What OpenAI's two APIs with `choices` share: the frame of an answer, its usage and its stream."""

import time
from abc import abstractmethod
from collections.abc import AsyncGenerator, AsyncIterator
from typing import ClassVar
from uuid import uuid4

from aiohttp import web

from agents.emulator.answer import Piece, joined
from agents.emulator.apis.base import Api, data_event
from agents.emulator.apis.errors import sglang_stream_error
from agents.emulator.refusal import RefusalError, Stage
from agents.emulator.request import Completion, Json

DONE = b"data: [DONE]\n\n"


class ChoicesApi(Api):
    """Every sample of a prompt says the same."""

    whole_object: ClassVar[str]
    chunk_object: ClassVar[str]

    @abstractmethod
    def request_id(self, request: web.Request, body: Json) -> str:
        """Return the id of the answer."""

    @abstractmethod
    def whole_choice(self, completion: Completion, prompt: bytes, text: str) -> Json:
        """Return one choice of an unstreamed answer, without its index."""

    @abstractmethod
    def streamed_choices(self, completion: Completion, prompt: bytes, piece: Piece) -> list[Json]:
        """Return what a piece adds to one choice, without its index. Each item is sent as an event."""

    async def whole(self, completion: Completion, pieces: AsyncIterator[Piece]) -> Json:
        text = await joined(pieces)
        choices = [
            {"index": index} | self.whole_choice(completion, prompt, text)
            for index, prompt in enumerate(_prompt_of_each_choice(completion))
        ]
        return self._header(completion, self.whole_object) | {"usage": _usage(completion), "choices": choices}

    async def events(
        self, completion: Completion, pieces: AsyncIterator[Piece]
    ) -> AsyncGenerator[bytes, None]:
        header = self._header(completion, self.chunk_object)
        prompts = _prompt_of_each_choice(completion)
        try:
            async for piece in pieces:
                for index, prompt in enumerate(prompts):
                    for choice in self.streamed_choices(completion, prompt, piece):
                        yield data_event(header | {"choices": [{"index": index} | choice]})
        except RefusalError as refusal:
            if refusal.stage is not Stage.SCHEDULER:
                raise
            yield data_event(sglang_stream_error(refusal))
        else:
            stream_options = completion.body.get("stream_options") or {}
            if stream_options.get("include_usage"):
                yield data_event(header | {"choices": [], "usage": _usage(completion)})
        yield DONE

    def _header(self, completion: Completion, kind: str) -> Json:
        return {"id": completion.request_id, "object": kind, "created": int(time.time()), "model": self.model}


def vllm_request_id(prefix: str, request: web.Request, body: Json) -> str:
    given = request.headers.get("X-Request-Id") or body.get("request_id")
    return f"{prefix}-{given or uuid4().hex}"


def sglang_request_id(body: Json) -> str:
    """Return the body's `rid`. A batch may have one for each prompt, and is answered under the first."""
    given = body.get("rid")
    if isinstance(given, list):
        given = given[0]
    return str(given or uuid4().hex)


def check_vllm_options(body: Json) -> None:
    """Refuse the options that vLLM allows only in a stream, or only outside one."""
    if body.get("stream_options") and not body.get("stream"):
        raise RefusalError("stream_options needs stream", stage=Stage.SCHEMA)
    prompt_logprobs = body.get("prompt_logprobs") or 0
    if prompt_logprobs < -1:
        raise RefusalError("prompt_logprobs must be positive or -1", stage=Stage.SCHEMA)
    if prompt_logprobs and body.get("stream"):
        raise RefusalError("prompt_logprobs are not available in a stream", stage=Stage.SCHEMA)


def _prompt_of_each_choice(completion: Completion) -> list[bytes]:
    return [prompt for prompt in completion.prompts for _ in range(completion.samples)]


def _usage(completion: Completion) -> Json:
    prompt_tokens = completion.prompt_tokens
    completion_tokens = completion.output_tokens * completion.choices
    return {
        "prompt_tokens": prompt_tokens,
        "completion_tokens": completion_tokens,
        "total_tokens": prompt_tokens + completion_tokens,
        "prompt_tokens_details": {"cached_tokens": completion.cached_tokens},
    }
