"""An HTTP store in memory, in which each engine has a link that delivers reads at a set rate.

It stands in for storage NICs where there are no network namespaces to shape.
"""

import argparse
import asyncio
from collections import defaultdict

from aiohttp import web

MAX_BLOCK_BYTES = 2**26


class PacedStore:
    """The first part of a URL's path names the link. All links reach the same objects."""

    def __init__(self, link_gbps: float) -> None:
        self._link_bytes_per_s = link_gbps * 1e9 / 8
        self._links = defaultdict[str, asyncio.Lock](asyncio.Lock)
        self._objects: dict[str, bytes] = {}

    def application(self) -> web.Application:
        application = web.Application(client_max_size=MAX_BLOCK_BYTES)
        path = "/{link}/{name}"
        application.add_routes(
            [web.get(path, self._get), web.put(path, self._put), web.delete(path, self._delete)]
        )
        return application

    async def _get(self, request: web.Request) -> web.Response:
        data = self._objects.get(request.match_info["name"])
        if data is None:
            raise web.HTTPNotFound
        if request.method != "HEAD":
            async with self._links[request.match_info["link"]]:
                await asyncio.sleep(len(data) / self._link_bytes_per_s)
        return web.Response(body=data)

    async def _put(self, request: web.Request) -> web.Response:
        self._objects[request.match_info["name"]] = await request.read()
        return web.Response()

    async def _delete(self, request: web.Request) -> web.Response:
        self._objects.pop(request.match_info["name"], None)
        return web.Response()


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("port", type=int)
    parser.add_argument("link_gbps", type=float)
    options = parser.parse_args()
    web.run_app(PacedStore(options.link_gbps).application(), host="127.0.0.1", port=options.port)


if __name__ == "__main__":
    main()
