"""The connector's port: sessions for peers, and a few routes for the gateway and the engine's metrics.

Only a session needs the key. The gateway's routes take a turn's random id, and reveal no KV.
"""

import asyncio
from contextlib import suppress

from aiohttp import web
from pydantic import ValidationError

from twinpath_connector.errors import Failure, FailureKind, SetupError
from twinpath_connector.peers.channel import (
    HEARTBEAT_TIMEOUTS,
    MAX_MESSAGE_BYTES,
    SESSION_PATH,
    PeerChannel,
    welcome_caller,
)
from twinpath_connector.peers.messages import TURN_ID_PATTERN
from twinpath_connector.plane import DataPlane
from twinpath_connector.serving.responder import Responder
from twinpath_connector.settings import KEY_VARIABLE

STATS_PATH = "/stats"
STATS_EVERY_S = 0.1
SHUTDOWN_TIMEOUT_S = 0.1
LISTEN_BACKLOG = 4096
_TURN_PATH = "/turns/{id:" + TURN_ID_PATTERN + "}"


class Server:
    def __init__(self, plane: DataPlane) -> None:
        self._plane = plane
        self._reserving = asyncio.Lock()
        application = web.Application()
        application.add_routes(
            [
                web.get(SESSION_PATH, self.serve_session),
                web.get(STATS_PATH, self._stream_stats),
                web.get("/health", self._health),
                web.get(f"{_TURN_PATH}/read", self._wait_for_read),
                web.post(f"{_TURN_PATH}/reserve", self._reserve_retained),
                web.delete(_TURN_PATH, self._forget_turn),
            ]
        )
        self._runner = web.AppRunner(
            application, handler_cancellation=True, access_log=None, shutdown_timeout=SHUTDOWN_TIMEOUT_S
        )

    async def start(self) -> None:
        settings = self._plane.settings
        await self._runner.setup()
        try:
            await web.TCPSite(self._runner, settings.host, settings.port, backlog=LISTEN_BACKLOG).start()
        except OSError as error:
            raise SetupError(
                f"The connector cannot listen on {settings.address}: {error.strerror}. "
                "Give it an address of this host and a port of its own, "
                "or end the EngineCore process that a killed server has left on that port."
            ) from None

    async def close(self) -> None:
        await self._runner.cleanup()

    async def serve_session(self, request: web.Request) -> web.StreamResponse:
        """Answer one peer. The path probe routes to this from a port of its own, and never calls `start`."""
        plane = self._plane
        timeout_s = plane.settings.timeout_s
        socket = web.WebSocketResponse(
            heartbeat=HEARTBEAT_TIMEOUTS * timeout_s, compress=False, max_msg_size=MAX_MESSAGE_BYTES
        )
        try:
            await socket.prepare(request)
        except ConnectionError:  # the caller's request was cancelled as it dialled
            return web.Response()
        channel = PeerChannel(socket, str(request.remote))
        try:
            with suppress(Failure, TimeoutError):  # the caller has gone, or is no connector
                async with asyncio.timeout(timeout_s):
                    endpoint = plane.transfer.endpoint
                    has_key = await welcome_caller(
                        channel, plane.credentials, plane.settings.address, endpoint
                    )
                if has_key:
                    await self._respond(channel)
                else:
                    message = f"A connector that called from {channel.peer} has another {KEY_VARIABLE}."
                    plane.stats.count_failure(Failure(FailureKind.MISMATCH, message))
        finally:
            await channel.close()
        return socket

    async def _respond(self, channel: PeerChannel) -> None:
        serving = asyncio.create_task(Responder(self._plane, channel, self._reserving).serve())
        try:
            await asyncio.wait([serving, channel.listening], return_when=asyncio.FIRST_COMPLETED)
        finally:
            serving.cancel()
        with suppress(asyncio.CancelledError, ValidationError):
            await serving

    async def _stream_stats(self, request: web.Request) -> web.StreamResponse:
        """Send a line of JSON whenever the figures have changed. An idle engine sends nothing."""
        stats = self._plane.stats
        response = web.StreamResponse()
        reads_seen = 0
        with stats.watching() as changed, suppress(ConnectionError):
            await response.prepare(request)
            while True:
                changed.clear()
                line = self._plane.snapshot(reads_seen).model_dump_json() + "\n"
                reads_seen = stats.reads
                await response.write(line.encode())
                await asyncio.sleep(STATS_EVERY_S)
                if not self._plane.reader.reading:
                    await changed.wait()
        return response

    async def _health(self, request: web.Request) -> web.Response:
        return web.Response()

    async def _wait_for_read(self, request: web.Request) -> web.Response:
        await self._plane.read_ends.wait(request.match_info["id"])
        return web.Response()

    async def _reserve_retained(self, request: web.Request) -> web.Response:
        return web.json_response({"blocks": await self._plane.retention.reserve(request.match_info["id"])})

    async def _forget_turn(self, request: web.Request) -> web.Response:
        """Release the turn's handoff on prefill, or its retained KV on decode."""
        self._plane.handoffs.cancel(request.match_info["id"])
        self._plane.retention.drop(request.match_info["id"])
        return web.Response()
