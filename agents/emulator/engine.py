"""What the emulated engines share: their routes, prefill, decode, and the caches of KV."""

import time
from abc import ABC, abstractmethod
from collections.abc import AsyncGenerator, Awaitable
from contextlib import aclosing, suppress
from functools import partial
from typing import ClassVar, NamedTuple

import orjson
from aiohttp import ClientError, ClientSession, web

from agents.emulator.answer import Piece, piece_of, rendered_answer
from agents.emulator.apis.base import Api, json_response
from agents.emulator.apis.messages import Messages
from agents.emulator.apis.responses import Responses
from agents.emulator.apis.tokenize import tokenize
from agents.emulator.metrics import EngineMetrics, MetricNames
from agents.emulator.options import EngineOptions
from agents.emulator.prefix_cache import PrefixCache
from agents.emulator.refusal import RefusalError, refusing_malformed_bodies
from agents.emulator.request import Completion, Json
from agents.emulator.store import EmulatedStore, block_keys
from agents.emulator.timer import EngineTimer, TimedRequest
from agents.emulator.tokens import count_tokens
from agents.serving import Handler
from twin.specs.definition import ClusterDefinition
from twin.specs.topology import InstanceSpec

MAX_BODY_BYTES = 256 * 2**20


class EngineApis(NamedTuple):
    chat: Api
    completions: Api
    messages: Messages
    responses: Responses


class EmulatedEngine(ABC):
    """An object is one instance. No KV moves: instances only tell each other of it, under /emulated."""

    metric_names: ClassVar[MetricNames]

    def __init__(
        self,
        fleet: ClusterDefinition,
        instance: InstanceSpec,
        options: EngineOptions,
        timer: EngineTimer,
        store: EmulatedStore | None,
        session: ClientSession,
    ) -> None:
        assert fleet.cluster
        self.fleet = fleet
        self.instance = instance
        self.options = options
        self.timer = timer
        self.model = options.served_model_name or fleet.cluster.model.preset or "model"
        self.metrics = EngineMetrics(self.metric_names, timer, instance.role, self.model)
        self.max_model_len = options.max_model_len or self.metrics.capacity_tokens
        self.in_flight: list[Completion] = []
        """These requests have passed `check` and have not finished. The oldest comes first."""
        self._apis = self.make_apis()
        self._block_tokens = fleet.cluster.block_tokens
        self._store = store
        self._prefix_caches = self._make_prefix_caches()
        self._session = session
        self._request_count = 0

    @abstractmethod
    def make_apis(self) -> EngineApis:
        """Return this engine's form of each API. The constructor calls this once."""

    @abstractmethod
    def own_routes(self) -> list[web.RouteDef]:
        """Return /health and the routes that only this engine has, including those that its peers call."""

    @abstractmethod
    def requested_rank(self, request: web.Request, body: Json) -> object:
        """Return the data-parallel rank that the request names, unchecked, or None to take turns."""

    @abstractmethod
    def check_model(self, body: Json) -> None:
        """Raise a `RefusalError` if this engine refuses the body's `model` on every route."""

    @abstractmethod
    def check(self, request: web.Request, completion: Completion) -> None:
        """Take what the headers say of the request, and refuse what is refused before an answer begins."""

    @abstractmethod
    def queue_order(self, completion: Completion) -> float:
        """Return the request's priority as a number by which to sort the queue. The lowest goes first."""

    @abstractmethod
    async def obtain_kv(self, completion: Completion) -> None:
        """Compute or fetch the prompt's KV. Return once it is where the engine's protocol wants it."""

    def application(self) -> web.Application:
        model = {
            "id": self.model,
            "object": "model",
            "created": 0,
            "owned_by": "emulated",
            "max_model_len": self.max_model_len,
        }
        apis = self._apis
        application = web.Application(client_max_size=MAX_BODY_BYTES)
        application.add_routes(
            [
                web.post("/v1/chat/completions", self._generating(apis.chat)),
                web.post("/v1/completions", self._generating(apis.completions)),
                web.post("/v1/messages", self._generating(apis.messages)),
                web.post("/v1/messages/count_tokens", _with_errors_of(apis.messages, self._count_tokens)),
                web.post("/v1/responses", self._generating(apis.responses)),
                web.get("/v1/responses/{id}", _with_errors_of(apis.responses, self._stored_response)),
                web.post("/tokenize", _with_errors_of(apis.completions, self._tokenize)),
                web.get("/v1/models", always_answer({"object": "list", "data": [model]})),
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
        timed = TimedRequest(
            completion.rank, completion.prompt_tokens, queue_order=self.queue_order(completion)
        )
        self.timer.loading.append(timed)
        try:
            completion.cached_tokens = await load
        finally:
            self.timer.loading.remove(timed)
        timed.cached_tokens = completion.cached_tokens
        await self.timer.prefill(timed)
        completion.computed_prompt = True
        whole_blocks = sum(count_tokens(prompt) // self._block_tokens for prompt in completion.prompts)
        completion.cache_write_tokens = whole_blocks * self._block_tokens - completion.cached_tokens
        for prompt in completion.prompts:
            self._keep_kv(completion, prompt)

    async def load_cached(self, completion: Completion) -> int:
        """Return the prompt's cached tokens, after reading from the store what the rank itself lacks."""
        local_tokens = 0
        read_tokens = 0
        for keys in self._reusable_keys(completion):
            held_tokens = self._prefix_caches[completion.rank].held_tokens(keys) if self._prefix_caches else 0
            local_tokens += held_tokens
            if self._store:
                read_tokens += max(0, self._store.held_tokens(keys) - held_tokens)
        if local_tokens:
            self.metrics.count_cached(completion.rank, self.metric_names.local_source, local_tokens)
        if self._store:
            await self.timer.read(completion.rank, read_tokens)
            self.metrics.count_cached(completion.rank, self.metric_names.storage_source, read_tokens)
        return local_tokens + read_tokens

    def stored_tokens(self, completion: Completion) -> int:
        if self._store is None:
            return 0
        return sum(self._store.held_tokens(keys) for keys in self._reusable_keys(completion))

    def _make_prefix_caches(self) -> list[PrefixCache]:
        """Return a cache for each rank, or none. As in the twin, a pair with a store keeps its KV there."""
        role = self.instance.role
        if role == "decode" or (role == "prefill" and self._store):
            return []
        return [
            PrefixCache(self.metrics.capacity_tokens, self._block_tokens) for _ in range(self.instance.dp)
        ]

    async def _metrics(self, request: web.Request) -> web.Response:
        return web.Response(body=self.metrics.text(), content_type="text/plain")

    async def _count_tokens(self, request: web.Request) -> web.Response:
        with refusing_malformed_bodies():
            return json_response(self._apis.messages.count_tokens(await self._read_body(request)))

    async def _tokenize(self, request: web.Request) -> web.Response:
        with refusing_malformed_bodies():
            return json_response(tokenize(await self._read_body(request), self.max_model_len))

    async def _stored_response(self, request: web.Request) -> web.Response:
        return json_response(self._apis.responses.find(request.match_info["id"], "response_id").response)

    def _generating(self, api: Api) -> Handler:
        return _with_errors_of(api, partial(self._generate, api))

    async def _generate(self, api: Api, request: web.Request) -> web.StreamResponse:
        with refusing_malformed_bodies():
            completion = api.parse(request, await self._read_body(request))
            completion.rank = self._choose_rank(request, completion.body)
            self.check(request, completion)
        self.in_flight.append(completion)
        try:
            async with aclosing(self._run(completion)) as pieces:
                return await api.answer(request, completion, pieces)
        finally:
            self.in_flight.remove(completion)

    async def _read_body(self, request: web.Request) -> Json:
        body: Json = orjson.loads(await request.read())
        self.check_model(body)
        return body

    def _choose_rank(self, request: web.Request, body: Json) -> int:
        self._request_count += 1
        requested = self.requested_rank(request, body)
        if requested is None:
            return self._request_count % self.instance.dp
        rank = int(str(requested))
        if not 0 <= rank < self.instance.dp:
            raise RefusalError(f"the rank must be under {self.instance.dp}")
        return rank

    async def _run(self, completion: Completion) -> AsyncGenerator[Piece, None]:
        """Obtain the prompt's KV, and yield what each decode step adds. Then keep the answer's KV."""
        await self.obtain_kv(completion)
        completion.has_kv = True
        first_token_at = time.monotonic()
        timed = TimedRequest(completion.rank, completion.prompt_tokens)
        async with aclosing(self.timer.decode(timed, completion.output_tokens)) as steps:
            async for new_tokens in steps:
                yield piece_of(completion, range(timed.generated_tokens - new_tokens, timed.generated_tokens))
        if self.instance.role != "prefill":
            answer = rendered_answer(completion).encode()
            for prompt in completion.prompts:
                self._keep_kv(completion, prompt + answer)
        self.metrics.count_served(
            completion,
            ttft_s=first_token_at - completion.began_at,
            decode_s=time.monotonic() - first_token_at,
        )

    def _keep_kv(self, completion: Completion, text: bytes) -> None:
        keys = self._block_keys(completion, text)
        if self._prefix_caches:
            self._prefix_caches[completion.rank].write(keys)
        if self._store:
            self._store.write(keys)

    def _reusable_keys(self, completion: Completion) -> list[list[bytes]]:
        """Return each prompt's block keys. Cached KV holds no logits, so a scored prompt reuses nothing."""
        if completion.wants_prompt_logprobs:
            return []
        return [self._block_keys(completion, prompt) for prompt in completion.prompts]

    def _block_keys(self, completion: Completion, text: bytes) -> list[bytes]:
        salt = f"{completion.body.get('cache_salt')} {completion.body.get('lora_path')}"
        return block_keys(salt, text, self._block_tokens)


def always_answer(value: Json) -> Handler:
    async def handler(request: web.Request) -> web.Response:
        return web.json_response(value)

    return handler


def _with_errors_of(api: Api, handler: Handler) -> Handler:
    """Return the handler, with its refusals given in this API's format."""

    async def guarded(request: web.Request) -> web.StreamResponse:
        try:
            return await handler(request)
        except RefusalError as refusal:
            return api.error_response(refusal)

    return guarded
