"""One try at a request, on the engines of one placement."""

import time
from collections.abc import Awaitable

from agents.gateway.apis.responses import RESPONSES
from agents.gateway.bodies import Json
from agents.gateway.engine_client import EngineCall, EngineClient
from agents.gateway.placement import Placement
from agents.gateway.prompt_logprobs import PromptLogprobs
from agents.gateway.request import Request
from agents.gateway.retained import RetainedTurn
from agents.gateway.served import ServedRequest
from agents.gateway.serving_cluster import ServingCluster
from agents.gateway.streams import StreamReader, remove_transfer_params
from agents.gateway.usage import NO_USAGE, TokenUsage
from twin.scheduling.engine_map import MappedEngine


class Attempt:
    """A protocol sends the request through an attempt, which records how far the request has come."""

    def __init__(
        self,
        engines: EngineClient,
        cluster: ServingCluster,
        placement: Placement,
        request: Request,
        fields: Json,
        earlier_turn: RetainedTurn | None,
    ) -> None:
        self.cluster = cluster
        self.placement = placement
        self.request = request
        self.fields = fields
        """A protocol adds to a copy of these fields, and sends that in place of the client's."""
        self.earlier_turn = earlier_turn
        """The earlier turn is the conversation's last, if a decode engine retains its KV."""
        self.id = request.id
        self.last_called: MappedEngine | None = None
        self._engines = engines

        self.placed_at = time.monotonic()
        self.read_ended_at: float | None = None
        """The end of a read is known only with the DualPath connector."""
        self.prefilled_at: float | None = None
        self.first_sent_at: float | None = None

        self.handed_over = True
        """Prefill said where decode can fetch the KV. If it did not, decode recomputes the prompt."""
        self.prefill_usage: TokenUsage | None = None
        """If this is set, its cache counts replace decode's, which counts all that it was sent as cached."""
        self.prompt_logprobs: PromptLogprobs | None = None
        self.usage = NO_USAGE
        self.reply: Json = {}
        """The reply is the whole answer or, for a stream, the event that its reader withheld."""

    @property
    def prefill(self) -> MappedEngine:
        return self.placement.engines["prefill"]

    @property
    def decode(self) -> MappedEngine:
        return self.placement.engines["decode"]

    def read_ended(self) -> None:
        self.read_ended_at = time.monotonic()
        self.cluster.read_done(self.placement)

    def prefilled(self) -> None:
        self.prefilled_at = time.monotonic()
        self.cluster.prefilled(self.placement)

    async def ask(self, engine: MappedEngine, fields: Json, headers: dict[str, str]) -> list[Json]:
        """Return an engine's reply, or the events of its stream. The client sees none of it."""
        replies: list[Json] = []

        def keep(event: Json) -> bool:
            replies.append(event)
            return False

        with await self._call(engine, fields, headers) as call:
            if fields.get("stream"):
                stream = StreamReader(self.request.api, call, keep)
                stream.edits_every_event = True
                await stream.wait_for_start()
                while not stream.has_ended:
                    await stream.read()
            else:
                replies.append(await call.json())
        self.cluster.note_served(engine)
        return replies

    async def answer_from(
        self,
        engine: MappedEngine,
        fields: Json,
        headers: dict[str, str],
        after: Awaitable[None] | None = None,
    ) -> None:
        """Stream the engine's answer to the client, or else keep it in `reply`. It waits for `after`."""
        with await self._call(engine, fields, headers) as call:
            if fields.get("stream"):
                await self._stream(call, after)
            else:
                self.reply = await call.json()
                if after:
                    await after
                self._edit(self.reply)
                self.usage = self.request.api.usage_of(self.reply)
        self.cluster.note_served(engine)

    def as_served(self, ended_at: float) -> ServedRequest:
        request = self.request
        may_be_stored = request.api is RESPONSES and self.fields.get("store") is not False
        return ServedRequest(
            prompt=request.prompt,
            reads=self.placement.read_tokens,
            prompt_tokens=self.usage.prompt_tokens,
            cached_tokens=(self.prefill_usage or self.usage).cached_tokens,
            output_tokens=self.usage.completion_tokens,
            handed_over=self.handed_over,
            arrived_at=request.arrived_at,
            placed_at=self.placed_at,
            first_token_at=self.first_sent_at or self.prefilled_at,
            ended_at=ended_at,
            read_ended_at=self.read_ended_at,
            class_name=request.request_class.name if request.request_class else None,
            response_key=request.prompt.key_of_response(self.fields["request_id"]) if may_be_stored else None,
        )

    async def _call(self, engine: MappedEngine, fields: Json, headers: dict[str, str]) -> EngineCall:
        request = self.request
        self.last_called = engine
        body = request.body.encoded_with(fields)
        return await self._engines.call(engine, request.api.path, request.headers | headers, body)

    async def _stream(self, call: EngineCall, after: Awaitable[None] | None) -> None:
        stream = StreamReader(self.request.api, call, self._edit)
        await stream.wait_for_start()
        if after:
            await after
        stream.edits_every_event = self.prompt_logprobs is not None
        while not stream.has_ended:
            if events := await stream.read():
                if self.first_sent_at is None:
                    self.first_sent_at = time.monotonic()
                    self.cluster.prefilled(self.placement)
                await self.request.send(events)
        self.reply = stream.withheld
        self.usage = stream.usage

    def _edit(self, reply: Json) -> bool:
        """Make decode's reply, or one of its events, into what one engine would have said."""
        was_edited = remove_transfer_params(reply)
        if self.prompt_logprobs:
            self.prompt_logprobs.merge_into(reply)
            was_edited = True
        if self.prefill_usage is not None:
            api = self.request.api
            usage = api.usage_of(reply)
            corrected = usage._replace(
                cached_tokens=self.prefill_usage.cached_tokens,
                cache_write_tokens=self.prefill_usage.cache_write_tokens,
            )
            if usage.prompt_tokens is not None and corrected != usage:
                api.set_cache_counts(reply, corrected)
                was_edited = True
        return was_edited
