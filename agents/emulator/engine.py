"""What the two emulated engines share: OpenAI's routes, their checks, and the answer."""

import time
from abc import ABC, abstractmethod
from collections.abc import AsyncGenerator, Awaitable
from contextlib import aclosing, suppress
from dataclasses import dataclass, field
from http import HTTPStatus
from typing import Any
from uuid import uuid4

import orjson
from aiohttp import ClientError, ClientSession, web

from agents.emulator.metrics import Metrics
from agents.emulator.store import TOKEN_BYTES, Store
from agents.emulator.timer import EngineTimer, TimedRequest
from twin.specs.definition import ClusterDefinition
from twin.specs.topology import InstanceSpec

Json = dict[str, Any]
TOKEN = "tok "
USUAL_OUTPUT_TOKENS = 16


def refusal(message: str, kind: type[web.HTTPError] = web.HTTPBadRequest) -> web.HTTPError:
    status = HTTPStatus(kind.status_code)
    name = status.phrase.replace(" ", "").removesuffix("Error") + "Error"
    error = {"message": message, "type": name, "param": None, "code": status.value}
    return kind(text=orjson.dumps({"error": error}).decode(), content_type="application/json")


@dataclass
class Call:
    body: Json
    chat: bool
    rank: int
    texts: list[bytes]
    output_tokens: int
    began_at: float = field(default_factory=time.monotonic)
    cached_tokens: int = 0
    extra: Json = field(default_factory=dict)
    """Joins the reply."""

    @property
    def tokens(self) -> int:
        return sum(max(1, len(text) // TOKEN_BYTES) for text in self.texts)


class EmulatedEngine(ABC):
    def __init__(
        self,
        fleet: ClusterDefinition,
        instance: InstanceSpec,
        pace: EngineTimer,
        store: Store,
        session: ClientSession,
    ) -> None:
        assert fleet.cluster
        assert instance.engine
        self.fleet, self.instance, self.pace = fleet, instance, pace
        self.store, self._session = store, session
        self.model, self.metrics = fleet.cluster.model.preset or "model", Metrics(instance.engine, pace)
        self._turn = 0

    @abstractmethod
    def routes(self) -> list[web.RouteDef]:
        """Its own, and the side channel."""

    @abstractmethod
    def rank_asked(self, request: web.Request, body: Json) -> object: ...

    @abstractmethod
    async def prepare(self, call: Call) -> None:
        """Returns once the prompt's KV is where the protocol wants it."""

    def application(self) -> web.Application:
        application = web.Application(client_max_size=2**28)
        model = {"id": self.model, "object": "model", "created": 0, "owned_by": "emulated"}
        application.add_routes(
            [
                web.post("/v1/chat/completions", self._complete),
                web.post("/v1/completions", self._complete),
                web.get("/v1/models", self.constant({"object": "list", "data": [model]})),
                web.get("/health", self.constant({})),
                web.get("/metrics", self._metrics),
                *self.routes(),
            ]
        )
        return application

    @staticmethod
    def constant(value: Json) -> Any:
        async def handler(request: web.Request) -> web.Response:
            return web.json_response(value)

        return handler

    async def ask(self, peer: InstanceSpec, route: str, body: Json) -> Json | None:
        """Over the side channel. None if the peer is away, or refuses."""
        with suppress(ClientError, TimeoutError):
            async with self._session.post(f"{peer.url}/emulated/{route}", json=body) as response:
                return await response.json() if response.ok else None
        return None

    def keys(self, call: Call, text: bytes) -> list[bytes]:
        return self.store.keys(f"{call.body.get('cache_salt')} {call.body.get('lora_path')}", text)

    async def compute(self, call: Call, loading: Awaitable[int] | None = None) -> None:
        """`loading` gives the tokens that it has fetched; by default they come from storage."""
        work = TimedRequest(call.rank, call.tokens)
        self.pace.loading.append(work)
        try:
            call.cached_tokens = work.cached_tokens = await (loading or self._read_own(call))
        finally:
            self.pace.loading.remove(work)
        await self.pace.prefill(work)
        for text in call.texts:
            self.store.write(self.keys(call, text))

    def stored_tokens(self, call: Call) -> int:
        return sum(self.store.held_tokens(self.keys(call, text)) for text in call.texts)

    async def _read_own(self, call: Call) -> int:
        await self.pace.read(call.rank, tokens := self.stored_tokens(call))
        self.metrics.cached(call.rank, self.metrics.storage, tokens)
        return tokens

    async def _metrics(self, request: web.Request) -> web.Response:
        return web.Response(body=self.metrics.text(), content_type="text/plain")

    async def _complete(self, request: web.Request) -> web.StreamResponse:
        try:
            call = self._checked(request, orjson.loads(await request.read()))
        except (ValueError, TypeError, KeyError, AttributeError, IndexError) as error:
            raise refusal(f"the body is not a request: {error!r}") from None
        await self.prepare(call)
        choices = range(len(call.texts) * (call.body.get("n") or 1))
        kind = "chatcmpl" if call.chat else "cmpl"
        head = {"id": f"{kind}-{uuid4().hex}", "created": int(time.time()), "model": self.model}
        completion = call.output_tokens * len(choices)
        usage = {
            "prompt_tokens": call.tokens,
            "completion_tokens": completion,
            "total_tokens": call.tokens + completion,
            "prompt_tokens_details": {"cached_tokens": call.cached_tokens},
        }
        if not call.body.get("stream"):
            text = "".join([piece async for piece in self._generate(call)])
            said: Json = {"message": {"role": "assistant", "content": text}} if call.chat else {"text": text}
            reply: Json = {"object": "chat.completion" if call.chat else "text_completion", "usage": usage}
            reply["choices"] = [{"index": at, "finish_reason": "length"} | said for at in choices]
            return web.Response(body=orjson.dumps(head | reply | call.extra), content_type="application/json")
        head["object"] = "chat.completion.chunk" if call.chat else "text_completion"
        response = web.StreamResponse(headers={"Content-Type": "text/event-stream"})

        async def send(said: Json, finish: str | None) -> None:
            for at in choices:
                await response.write(
                    b"data: %s\n\n"
                    % orjson.dumps(head | {"choices": [{"index": at, "finish_reason": finish} | said]})
                )

        with suppress(ConnectionError):
            await response.prepare(request)
            async with aclosing(self._deltas(call)) as deltas:
                async for said, finish in deltas:
                    await send(said, finish)
            if (call.body.get("stream_options") or {}).get("include_usage"):
                await response.write(b"data: %s\n\n" % orjson.dumps(head | {"choices": [], "usage": usage}))
            await response.write(b"data: [DONE]\n\n")
        return response

    async def _deltas(self, call: Call) -> AsyncGenerator[tuple[Json, str | None], None]:
        """Yield (what a streamed choice says, its finish reason)."""
        is_vllm = self.instance.engine == "vllm"
        sent_tokens = 0
        async with aclosing(self._generate(call)) as pieces:
            async for piece in pieces:
                if call.chat and not sent_tokens:
                    yield {"delta": {"role": "assistant", "content": ""}}, None
                sent_tokens += piece.count(TOKEN)
                # vLLM gives the reason with the last token, and SGLang in an event of its own.
                ends = is_vllm and sent_tokens == call.output_tokens
                yield _piece_of(call, piece), "length" if ends else None
        if not is_vllm:
            yield _piece_of(call, ""), "length"

    async def _generate(self, call: Call) -> AsyncGenerator[str, None]:
        first_at = time.monotonic()
        async with aclosing(
            self.pace.decode(TimedRequest(call.rank, call.tokens), call.output_tokens)
        ) as steps:
            async for new in steps:
                yield TOKEN * new
        for text in call.texts if self.instance.role == "decode" else ():
            self.store.write(self.keys(call, text + TOKEN.encode() * call.output_tokens))
        self.metrics.served(
            call.rank, call.tokens, call.output_tokens, first_at - call.began_at, time.monotonic() - first_at
        )

    def _checked(self, request: web.Request, body: Json) -> Call:
        chat = request.path.endswith("chat/completions")
        limits = body.get("max_completion_tokens") if chat else None, body.get("max_tokens")
        limit = next((each for each in limits if each is not None), USUAL_OUTPUT_TOKENS)
        if self.instance.engine == "vllm" and body.get("model") not in (None, self.model):
            raise refusal(f"the model {body['model']} does not exist", web.HTTPNotFound)
        if type(limit) is not int or limit < 1 or (body.get("min_tokens") or 0) > limit:
            raise refusal("max_tokens must be at least 1, and no less than min_tokens")
        if self.instance.engine == "vllm" and body.get("stream_options") and not body.get("stream"):
            raise refusal("stream_options needs stream")
        if body.get("n") is not None and not 1 <= body["n"] <= 128:
            raise refusal("n must be from 1 to 128")
        self._turn, asked = self._turn + 1, self.rank_asked(request, body)
        rank = self._turn % self.instance.dp if asked is None else int(str(asked))
        if not 0 <= rank < self.instance.dp:
            raise refusal(f"the rank must be under {self.instance.dp}")
        call = Call(body, chat, rank, _texts(body, chat), limit)
        if not all(call.texts):
            raise refusal("a prompt is empty")
        if call.tokens + limit > self.metrics.capacity_tokens:
            raise refusal(f"the most is {self.metrics.capacity_tokens} tokens, with the answer")
        return call


def _piece_of(call: Call, text: str) -> Json:
    return {"delta": {"content": text}} if call.chat else {"text": text}


def _texts(body: Json, chat: bool) -> list[bytes]:
    """A conversation's next prompt begins with this one and its answer, as a chat template makes it."""
    if chat:
        said = "".join(f"<{each['role']}>{each.get('content')}\n" for each in body["messages"])
        return [f"{said}<assistant>".encode()]
    prompt = body["prompt"]
    prompts = prompt if isinstance(prompt, list) and not isinstance(prompt[0], int) else [prompt]
    return [
        each.encode() if isinstance(each, str) else b"".join((n % 2**32).to_bytes(TOKEN_BYTES) for n in each)
        for each in prompts
    ]
