"""An agent's socket to the control plane. Reporting a sample never waits for the socket."""

import asyncio
import logging
import random
from collections.abc import Coroutine
from contextlib import closing, suppress
from http import HTTPStatus
from typing import Any
from urllib.parse import urlsplit

from pydantic import TypeAdapter, ValidationError
from websockets.asyncio.client import ClientConnection, connect
from websockets.exceptions import InvalidStatus, WebSocketException
from websockets.frames import CloseCode

from agents.clock import steady_time
from agents.link import heartbeat
from agents.link.follower import Follower
from agents.link.spool import Spool
from agents.tasks import beside, until_signalled
from twin.errors import InputError, explain
from twin.schema import MAYBE_NEWER
from twin.specs.messages import (
    MAX_MESSAGE_BYTES,
    SOCKET_PATH,
    Down,
    Following,
    Hello,
    NewPlan,
    Refused,
    Stored,
)
from twin.specs.sample import Sample

log = logging.getLogger(__name__)

MIN_RETRY_S = 0.1
FIRST_BACKOFF_S = 0.5
MAX_BACKOFF_S = 10
ACKNOWLEDGEMENT_TIMEOUT_S = 30
FLUSH_POLL_S = 0.05


class RefusedAgent(InputError):
    """The control plane will not take this agent, however often it tries."""


class Uplink:
    """Sends the spool's samples to the control plane, and passes topology and plans to the follower."""

    def __init__(self, server: str, token: str, hello: Hello, spool: Spool) -> None:
        address = urlsplit(server)
        if address.scheme not in ("http", "https") or not address.hostname:
            raise InputError(
                f"--server {server}: give the control plane's address, as in http://127.0.0.1:8000"
            )
        if not (token and token.isascii() and token.isprintable()):
            raise InputError("set TWINPATH_TOKEN to a token from `twinpath token create NAME --role agent`")
        self.follower = Follower()
        socket_address = "ws" + server[len("http") :]
        self._url = f"{socket_address.rstrip('/')}/{SOCKET_PATH}"
        self._token = token
        self._hello = hello
        self._spool = spool
        self._parser = TypeAdapter[Down](Down)
        self._sample_added = asyncio.Event()
        self._batch_answered = asyncio.Event()
        self._retry_after_s: float | None = None
        """A batch that was refused for coming too soon is sent again after this long."""
        self._is_away = False
        self._backoff_s: float = FIRST_BACKOFF_S

    @property
    def boot_id(self) -> str:
        return self._hello.boot_id

    @property
    def unsent(self) -> int:
        return len(self._spool)

    def report(self, sample: Sample) -> None:
        self._spool.add(sample)
        self._sample_added.set()

    async def flush(self, within_s: float) -> None:
        """Wait until every sample is stored, unless the control plane is away or takes too long."""
        deadline = steady_time() + within_s
        while self.unsent and not self._is_away and steady_time() < deadline:
            await asyncio.sleep(FLUSH_POLL_S)

    def run_beside(self, work: Coroutine[Any, Any, None]) -> None:
        """Run `work` and the socket until a signal arrives, or either of them fails."""

        async def run_both() -> None:
            async with beside(work, self.stay_connected(), heartbeat.keep_touching()):
                await until_signalled()

        with closing(self._spool):
            asyncio.run(run_both())

    async def stay_connected(self) -> None:
        """Connect and reconnect for ever. Raise an InputError if this agent is refused for good."""
        while True:
            try:
                await self._run_connection()
                cause = "the socket has closed"
            except (OSError, WebSocketException, TimeoutError) as error:
                if isinstance(error, InvalidStatus) and error.response.status_code == HTTPStatus.FORBIDDEN:
                    raise InputError(
                        "the control plane refuses TWINPATH_TOKEN; it must be a valid agent's token"
                    ) from None
                cause = str(error) or "no answer"
            if not self._is_away:
                log.warning("the control plane is away (%s); spooling until it is back", cause)
            self._is_away = True
            # The delay is random so that a fleet's agents do not all reconnect at once.
            await asyncio.sleep(random.uniform(MIN_RETRY_S, self._backoff_s))
            self._backoff_s = min(MAX_BACKOFF_S, 2 * self._backoff_s)

    async def _run_connection(self) -> None:
        async with connect(
            self._url,
            additional_headers={"Authorization": f"Bearer {self._token}"},
            max_size=MAX_MESSAGE_BYTES,
            compression=None,
            close_timeout=1,
        ) as socket:
            hello = self._hello.model_copy(update={"clock": steady_time()})
            await socket.send(hello.model_dump_json())
            try:
                async with beside(self._send_samples(socket)):
                    async for text in socket:
                        await self._receive(socket, text)
            except asyncio.CancelledError:
                await socket.close(CloseCode.GOING_AWAY)  # The library would report an internal error.
                raise

    async def _send_samples(self, socket: ClientConnection) -> None:
        """Send one batch at a time, so that an answer can only be about that batch."""
        with suppress(WebSocketException):
            while True:
                self._sample_added.clear()
                last_id, batch = self._spool.oldest()
                if not batch:
                    await self._sample_added.wait()
                    continue
                if await self._send_batch(socket, batch):
                    self._spool.discard(last_id)

    async def _send_batch(self, socket: ClientConnection, batch: list[bytes]) -> bool:
        """Return whether the batch is done with. If it is not, it may be sent again at once."""
        message = b'{"type":"samples","samples":[%s]}' % b",".join(batch)
        if len(message) > MAX_MESSAGE_BYTES:  # The control plane would only close the socket, every time.
            log.error(
                "a sample of %d bytes is dropped, as the limit is %d; divide the fleet between agents",
                len(message),
                MAX_MESSAGE_BYTES,
            )
            return True
        self._batch_answered.clear()
        self._retry_after_s = None
        await socket.send(message, text=True)
        try:
            async with asyncio.timeout(ACKNOWLEDGEMENT_TIMEOUT_S):
                await self._batch_answered.wait()
        except TimeoutError:
            await socket.close()
            return False
        if self._retry_after_s is None:
            return True
        await asyncio.sleep(self._retry_after_s)
        return False

    async def _receive(self, socket: ClientConnection, text: str | bytes) -> None:
        try:
            message = self._parser.validate_json(text, context=MAYBE_NEWER)
        except ValidationError as error:
            log.warning("ignoring a message that this version cannot read: %s", explain(error))
            return
        if isinstance(message, Refused):
            self._on_refused(message)
        elif isinstance(message, Stored):
            self._on_stored()
        else:
            self.follower.receive(message)
            if isinstance(message, NewPlan):
                await socket.send(Following(plan=message.plan.number).model_dump_json())

    def _on_refused(self, refusal: Refused) -> None:
        if refusal.fatal:
            raise RefusedAgent(f"the control plane refuses this agent: {refusal.reason}")
        if refusal.retry_after_s is None:
            log.error("the control plane refused some samples: %s", refusal.reason)
        self._retry_after_s = refusal.retry_after_s
        self._batch_answered.set()

    def _on_stored(self) -> None:
        if self._is_away:
            log.warning("the control plane is back; %d samples were dropped", self._spool.dropped)
        elif self._spool.dropped:
            log.warning("the spool is full, so %d samples were dropped", self._spool.dropped)
        self._is_away = False
        self._backoff_s = FIRST_BACKOFF_S
        self._spool.dropped = 0
        self._batch_answered.set()
