"""An agent's socket to the control plane. Reporting never waits for it."""

import asyncio
import logging
import random
from collections.abc import Callable, Coroutine
from contextlib import closing, suppress
from signal import SIGINT, SIGTERM
from typing import Any
from urllib.parse import urlsplit

from pydantic import TypeAdapter, ValidationError
from websockets.asyncio.client import ClientConnection, connect
from websockets.exceptions import InvalidStatus, WebSocketException

from agents.clock import steady_time
from agents.link.spool import Spool
from twin.errors import InputError, explain
from twin.schema import MAYBE_NEWER
from twin.specs.messages import (
    MAX_MESSAGE_BYTES,
    SOCKET_PATH,
    Commands,
    Down,
    Following,
    Hello,
    NewPlan,
    NewTopology,
    Refused,
    Stored,
)
from twin.specs.sample import Sample

log = logging.getLogger(__name__)

LONGEST_RETRY_S = 10
ACKNOWLEDGED_WITHIN_S = 30


class Uplink:
    def __init__(self, server: str, token: str, hello: Hello, spool: Spool) -> None:
        address = urlsplit(server)
        if address.scheme not in ("http", "https") or not address.hostname:
            raise InputError(
                f"--server {server}: give the control plane's address, as in http://127.0.0.1:8000"
            )
        if not (token.isascii() and token.isprintable() and token):
            raise InputError("set TWINPATH_TOKEN to a token from `twinpath token create NAME --role agent`")
        self._url = f"ws{server[4:].rstrip('/')}/{SOCKET_PATH}"
        self._token, self._hello, self._spool = token, hello, spool
        self._waiting, self._answered = asyncio.Event(), asyncio.Event()
        self._down = TypeAdapter[Down](Down)
        self._failures = 0
        self._retry_after_s: float | None = None
        self.on_message: Callable[[NewTopology | NewPlan | Commands], None] = lambda message: None

    @property
    def boot_id(self) -> str:
        return self._hello.boot_id

    @property
    def unsent(self) -> int:
        return len(self._spool)

    def report(self, sample: Sample) -> None:
        self._spool.add(sample)
        self._waiting.set()

    def run_beside(self, work: Coroutine[Any, Any, None]) -> None:
        """Runs `work` and the socket until a signal arrives, or this agent is refused for good."""

        async def both() -> None:
            tasks = asyncio.gather(work, self.stay_connected())
            for signal in SIGINT, SIGTERM:
                asyncio.get_running_loop().add_signal_handler(signal, tasks.cancel)
            with suppress(asyncio.CancelledError):
                await tasks

        with closing(self._spool):
            asyncio.run(both())

    async def stay_connected(self) -> None:
        """Returns never, and raises if this agent is refused for good."""
        headers = {"Authorization": f"Bearer {self._token}"}
        while True:
            try:
                async with connect(
                    self._url,
                    additional_headers=headers,
                    max_size=MAX_MESSAGE_BYTES,
                    compression=None,
                    close_timeout=1,
                ) as socket:
                    await self._converse(socket)
            except (OSError, WebSocketException, TimeoutError) as error:
                if isinstance(error, InvalidStatus) and error.response.status_code == 403:
                    raise InputError(
                        "the control plane refuses TWINPATH_TOKEN; it must be a valid agent's token"
                    ) from None
                if not self._failures:
                    log.warning(
                        "the control plane is away (%s); spooling until it is back", error or "no answer"
                    )
            self._failures += 1
            await asyncio.sleep(
                random.uniform(0.1, min(LONGEST_RETRY_S, 0.25 * 2 ** min(self._failures, 10)))
            )

    async def _converse(self, socket: ClientConnection) -> None:
        await socket.send(self._hello.model_copy(update={"clock": steady_time()}).model_dump_json())
        sender = asyncio.create_task(self._send_samples(socket))
        try:
            async for text in socket:
                await self._receive(socket, text)
        finally:
            sender.cancel()

    async def _send_samples(self, socket: ClientConnection) -> None:
        """One batch at a time, so that an answer can only be about that batch."""
        with suppress(WebSocketException):
            while True:
                self._waiting.clear()
                mark, batch = self._spool.oldest()
                if not batch:
                    await self._waiting.wait()
                    continue
                self._answered.clear()
                self._retry_after_s = None
                await socket.send(b'{"type":"samples","samples":[%s]}' % b",".join(batch), text=True)
                try:
                    await asyncio.wait_for(self._answered.wait(), ACKNOWLEDGED_WITHIN_S)
                except TimeoutError:
                    await socket.close()
                    return
                if self._retry_after_s is None:
                    self._spool.discard(mark)
                else:
                    await asyncio.sleep(self._retry_after_s)

    async def _receive(self, socket: ClientConnection, text: str | bytes) -> None:
        try:
            message = self._down.validate_json(text, context=MAYBE_NEWER)
        except ValidationError as error:
            log.warning("ignoring a message that this version cannot read: %s", explain(error))
            return
        if isinstance(message, Refused):
            if message.fatal:
                raise InputError(f"the control plane refuses this agent: {message.reason}")
            if message.retry_after_s is None:
                log.error("the control plane refused some samples: %s", message.reason)
            self._retry_after_s = message.retry_after_s
            self._answered.set()
        elif isinstance(message, Stored):
            if self._failures:
                log.info("reporting to the control plane; %d samples were dropped", self._spool.dropped)
            self._failures = self._spool.dropped = 0
            self._answered.set()
        else:
            self.on_message(message)
            if isinstance(message, NewPlan):
                await socket.send(Following(plan=message.plan.number).model_dump_json())
