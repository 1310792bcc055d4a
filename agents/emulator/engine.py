"""The emulated engines share OpenAI's routes, prefill, decode, and the KV store."""

import time
from abc import ABC, abstractmethod
from collections.abc import AsyncGenerator, Awaitable
from contextlib import aclosing, suppress
from typing import ClassVar

import orjson
from aiohttp import ClientError, ClientSession, web

from agents.emulator.answer import TOKEN, AnswerWriter
from agents.emulator.metrics import EngineMetrics, MetricNames
from agents.emulator.request import Completion, Json, check_samples, output_tokens_of, prompts_of, refusal
from agents.emulator.store import EmulatedStore
from agents.emulator.timer import EngineTimer, TimedRequest
from agents.serving import Handler
from twin.specs.definition import ClusterDefinition
from twin.specs.topology import InstanceSpec

MAX_BODY_BYTES = 256 * 2**20


class EmulatedEngine(ABC):
    """An object is one instance. No KV moves: instances only tell each other of it, under /emulated."""

    metric_names: ClassVar[MetricNames]
    finishes_with_last_token: ClassVar[bool]
    """A stream gives its finish reason with the last token, and not in an event of its own."""

    def __init__(
        self,
        fleet: ClusterDefinition,
        instance: InstanceSpec,
        timer: EngineTimer,
        store: EmulatedStore,
        session: ClientSession,
    ) -> None:
        assert fleet.cluster
        self.fleet = fleet
        self.instance = instance
        self.timer = timer
        self.model = fleet.cluster.model.preset or "model"
        self.metrics = EngineMetrics(self.metric_names, timer)
        self._store = store
        self._session = session
        self._request_count = 0

    @abstractmethod
    def own_routes(self) -> list[web.RouteDef]:
        """Return the routes that only this engine has, including those that its peers call."""

    @abstractmethod
    def requested_rank(self, request: web.Request, body: Json) -> object:
        """Return the data-parallel rank that the request names, unchecked, or None to take turns."""

    @abstractmethod
    def check(self, body: Json) -> None:
        """Raise a `refusal` for what this engine refuses and others accept."""

    @abstractmethod
    async def obtain_kv(self, completion: Completion) -> None:
        """Compute or fetch the prompt's KV. Return once it is where the engine's protocol wants it."""

    def application(self) -> web.Application:
        model = {"id": self.model, "object": "model", "created": 0, "owned_by": "emulated"}
        application = web.Application(client_max_size=MAX_BODY_BYTES)
        application.add_routes(
            [
                web.post("/v1/chat/completions", self._complete),
                web.post("/v1/completions", self._complete),
                web.get("/v1/models", always_answer({"object": "list", "data": [model]})),
                web.get("/health", always_answer({})),
                web.get("/metrics", self._metrics),
                *self.own_routes(),
            ]
        )
        return application

    async def call_peer(self, peer: InstanceSpec, route: str, body: Json) -> Json | None:
        """Return another emulated instance's answer, or None if it is away or refuses."""
        with suppress(ClientError, TimeoutError):
            async with self._session.post(f"{peer.url}/emulated/{route}", json=body) as response:
                return await response.json() if response.ok else None
        return None

    async def prefill(self, completion: Completion, load: Awaitable[int]) -> None:
        """Await `load`, which returns the cached tokens that it fetched. Then compute and store the rest."""
        timed = TimedRequest(completion.rank, completion.prompt_tokens)
        self.timer.loading.append(timed)
        try:
            completion.cached_tokens = await load
        finally:
            self.timer.loading.remove(timed)
        timed.cached_tokens = completion.cached_tokens
        await self.timer.prefill(timed)
        for prompt in completion.prompts:
            self._store.write(self._block_keys(completion, prompt))

    async def load_from_store(self, completion: Completion) -> int:
        tokens = self.stored_tokens(completion)
        await self.timer.read(completion.rank, tokens)
        self.metrics.count_cached(completion.rank, self.metric_names.storage_source, tokens)
        return tokens

    def stored_tokens(self, completion: Completion) -> int:
        return sum(self._store.held_tokens(self._block_keys(completion, each)) for each in completion.prompts)

    async def _metrics(self, request: web.Request) -> web.Response:
        return web.Response(body=self.metrics.text(), content_type="text/plain")

    async def _complete(self, request: web.Request) -> web.StreamResponse:
        try:
            completion = self._parse(request, orjson.loads(await request.read()))
        except (ValueError, TypeError, KeyError, AttributeError, IndexError) as error:
            raise refusal(f"the body is not a request: {error!r}") from None
        await self.obtain_kv(completion)
        writer = AnswerWriter(completion, self.model)
        async with aclosing(self._decode(completion)) as steps:
            if completion.body.get("stream"):
                return await writer.stream(request, steps, self.finishes_with_last_token)
            return await writer.whole(steps)

    def _parse(self, request: web.Request, body: Json) -> Completion:
        is_chat = request.path.endswith("chat/completions")
        self.check(body)
        output_tokens = output_tokens_of(body, is_chat)
        check_samples(body)
        rank = self._choose_rank(request, body)
        completion = Completion(body, is_chat, rank, prompts_of(body, is_chat), output_tokens)
        capacity_tokens = self.metrics.capacity_tokens
        if completion.prompt_tokens + output_tokens > capacity_tokens:
            raise refusal(f"the prompt and its answer may have at most {capacity_tokens} tokens")
        return completion

    def _choose_rank(self, request: web.Request, body: Json) -> int:
        self._request_count += 1
        requested = self.requested_rank(request, body)
        if requested is None:
            return self._request_count % self.instance.dp
        rank = int(str(requested))
        if not 0 <= rank < self.instance.dp:
            raise refusal(f"the rank must be under {self.instance.dp}")
        return rank

    async def _decode(self, completion: Completion) -> AsyncGenerator[int, None]:
        """Yield the number of tokens that each step adds. After the last, store the answer's KV."""
        first_token_at = time.monotonic()
        timed = TimedRequest(completion.rank, completion.prompt_tokens)
        async with aclosing(self.timer.decode(timed, completion.output_tokens)) as steps:
            async for tokens in steps:
                yield tokens
        if self.instance.role == "decode":
            answer = TOKEN.encode() * completion.output_tokens
            for prompt in completion.prompts:
                self._store.write(self._block_keys(completion, prompt + answer))
        self.metrics.count_served(
            completion,
            ttft_s=first_token_at - completion.began_at,
            decode_s=time.monotonic() - first_token_at,
        )

    def _block_keys(self, completion: Completion, text: bytes) -> list[bytes]:
        salt = f"{completion.body.get('cache_salt')} {completion.body.get('lora_path')}"
        return self._store.block_keys(salt, text)


def always_answer(value: Json) -> Handler:
    async def handler(request: web.Request) -> web.Response:
        return web.json_response(value)

    return handler
