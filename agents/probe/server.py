"""The probe server on each prefill and decode host. It waits for a driver's requests, and ends by itself."""

import asyncio
import gc
from collections.abc import Coroutine
from functools import partial
from typing import Any, TypeVar

from aiohttp import web
from pydantic import ValidationError

from agents.probe.loader import Loader
from agents.probe.plane_factory import PlaneFactory
from agents.probe.wire import Load, LoadResult, Peer, ProbeFailure, Setup
from agents.serving import Handler, is_authorised, serving
from agents.tasks import until_signalled
from twin.errors import explain
from twinpath_connector.errors import SetupError
from twinpath_connector.peers.channel import SESSION_PATH
from twinpath_connector.plane import DataPlane
from twinpath_connector.serving.server import Server

T = TypeVar("T")
MAX_REQUEST_BYTES = 64 * 2**20
TAKEN_OVER = "its probe has restarted, or another run has taken it over"


class _ActiveRun:
    """An active run has a data plane, and the loads and sessions that are using it."""

    def __init__(self, plane: DataPlane, setup: Setup) -> None:
        self.plane = plane
        self.loader = Loader(plane, setup)
        self.server = Server(plane)
        self._tasks = set[asyncio.Task[Any]]()

    async def track(self, work: Coroutine[Any, Any, T]) -> T:
        """Await work that must end when the run is closed."""
        task = asyncio.create_task(work)
        self._tasks.add(task)
        task.add_done_callback(self._tasks.discard)
        return await task

    async def close(self) -> None:
        for task in self._tasks:
            task.cancel()
        await asyncio.gather(*self._tasks, return_exceptions=True)
        await self.plane.close()


class ProbeServer:
    """One port takes both the driver's requests and the connector's sessions."""

    def __init__(self, planes: PlaneFactory, key: str) -> None:
        self._planes = planes
        self._key = key
        self._run: _ActiveRun | None = None
        self._setting_up = asyncio.Lock()

    async def serve(self, for_s: float) -> None:
        # aiohttp marks a middleware with an attribute, which a bound method cannot take.
        middleware = web.middleware(partial(self._authenticate_and_handle))
        application = web.Application(client_max_size=MAX_REQUEST_BYTES, middlewares=[middleware])
        application.add_routes(
            [
                web.post("/setup", self._set_up),
                web.post("/load", self._load),
                web.get("/counters/{scratch}", self._counters),
                web.get(SESSION_PATH, self._session),
            ]
        )
        settings = self._planes.settings
        async with serving(application, settings.host, settings.port):
            where = f"{settings.host} port {settings.port}"
            print(f"A probe at {where}, over {self._planes.transport}, for {for_s:g} s", flush=True)
            await until_signalled(for_s)
        await self._end_run()

    async def _authenticate_and_handle(self, request: web.Request, handler: Handler) -> web.StreamResponse:
        # A session proves the key in its own handshake.
        if request.path != SESSION_PATH and not is_authorised(request, self._key):
            raise web.HTTPUnauthorized(text="TWINPATH_PROBE_KEY differs from this host's")
        try:
            return await handler(request)
        except ValidationError as error:
            raise web.HTTPConflict(text=explain(error)) from None
        except (ProbeFailure, SetupError) as failure:
            raise web.HTTPConflict(text=str(failure)) from None

    async def _set_up(self, request: web.Request) -> web.Response:
        setup = Setup.model_validate_json(await request.read())
        async with self._setting_up:
            await self._end_run()
            # An earlier plane's Transfer Engine keeps its ports and threads until it is collected.
            gc.collect()
            plane = self._planes.open(setup)
            self._run = _ActiveRun(plane, setup)
            await self._run.loader.check_storage()
        peer = Peer(
            address=plane.settings.address,
            buffer_blocks=plane.buffer.main.capacity,
            transport=plane.transfer.transport,
            past_page_cache=plane.store.bypasses_page_cache,
        )
        return web.json_response(peer.model_dump())

    async def _load(self, request: web.Request) -> web.Response:
        load = Load.model_validate_json(await request.read())
        run = self._require_run(load.scratch)
        retried_blocks = await run.track(run.loader.load(load))
        return web.json_response(LoadResult(retried_blocks=retried_blocks).model_dump())

    async def _counters(self, request: web.Request) -> web.Response:
        run = self._require_run(request.match_info["scratch"])
        return web.json_response(run.loader.counters().model_dump())

    async def _session(self, request: web.Request) -> web.StreamResponse:
        if not self._run:
            raise ProbeFailure(TAKEN_OVER)
        return await self._run.track(self._run.server.serve_session(request))

    def _require_run(self, scratch: str) -> _ActiveRun:
        if not self._run or self._run.loader.setup.scratch != scratch:
            raise ProbeFailure(TAKEN_OVER)
        return self._run

    async def _end_run(self) -> None:
        run = self._run
        self._run = None
        if run:
            await run.close()
