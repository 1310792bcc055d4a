"""A store behind an HTTP URL that takes GET, HEAD, PUT and DELETE."""

from collections.abc import AsyncIterator, Callable, Mapping
from contextlib import asynccontextmanager
from http import HTTPStatus

from aiohttp import ClientError, ClientResponse, ClientSession, ClientTimeout, TCPConnector
from pydantic import TypeAdapter, ValidationError
from yarl import URL

from twinpath_connector.blocks import Key
from twinpath_connector.buffer import Slot
from twinpath_connector.errors import Failure, FailureKind, SetupError
from twinpath_connector.store.base import SUFFIX, StoreEntry

INDEX_NAME = "twinpath-index.json"
TIMEOUTS_FOR_A_BLOCK = 6
"""A store may go silent for one timeout. One that only trickles gets this many for a whole block."""
READ_BUFFER_BYTES = 2**20
_INDEX = TypeAdapter(dict[Key, StoreEntry])


class HttpStore:
    """HTTP cannot list blocks, so writers merge what they have written into one index in the store.

    Two writers may overwrite each other's merge, so each offers its own entries at two merges in a row.
    """

    bypasses_page_cache = True

    def __init__(self, url: str, timeout_s: float) -> None:
        try:
            self._url = URL(url)
        except ValueError as error:
            raise SetupError(f"The store's URL is not valid: {error}.") from None
        if not self._url.host:
            raise SetupError(f"The store's URL {url} has no host.")
        self._shown_url = self._url.with_user(None).with_query(None)
        """Messages name the store without its credentials."""
        self._session = ClientSession(
            connector=TCPConnector(limit=0),
            timeout=ClientTimeout(TIMEOUTS_FOR_A_BLOCK * timeout_s, connect=timeout_s, sock_read=timeout_s),
            skip_auto_headers=["Accept-Encoding"],
            read_bufsize=READ_BUFFER_BYTES,
        )
        self._unmerged: dict[str, StoreEntry] = {}
        self._merged_once: dict[str, StoreEntry] = {}

    async def contains(self, key: str) -> bool:
        async with self._request("HEAD", key + SUFFIX) as response:
            return response.ok

    async def read(self, key: str, slot: Slot, on_bytes: Callable[[int], None]) -> None:
        async with self._request("GET", key + SUFFIX) as response:
            if not response.ok:
                raise Failure(FailureKind.MISSING_BLOCK, f"Block {key} is not in the store.")
            size = 0
            async for data in response.content.iter_any():
                start = size
                size += len(data)
                if size > len(slot.memory):
                    break
                slot.memory[start:size] = data
                on_bytes(len(data))
            if size != len(slot.memory):
                raise Failure(FailureKind.DAMAGED_BLOCK, f"Block {key} has the wrong size.")

    async def write(self, key: str, slot: Slot, used_at: float) -> None:
        # The socket may outlive a cancelled write, so it gets a copy rather than the slot.
        async with self._request("PUT", key + SUFFIX, bytes(slot.memory)):
            await self.touch({key: StoreEntry(len(slot.memory), used_at)})

    async def touch(self, entries: Mapping[str, StoreEntry]) -> None:
        self._unmerged |= entries

    async def delete(self, key: str) -> None:
        async with self._request("DELETE", key + SUFFIX):
            self._merged_once.pop(key, None)

    async def list_blocks(self) -> dict[str, StoreEntry]:
        async with self._request("GET", INDEX_NAME) as response:
            text = await response.read() if response.ok else b"{}"
        try:
            entries = _INDEX.validate_json(text)
        except ValidationError:  # an index that is damaged starts afresh
            entries = {}
        for key, entry in (self._merged_once | self._unmerged).items():
            if key not in entries or entries[key].used_at < entry.used_at:
                entries[key] = entry
        self._merged_once = self._unmerged
        self._unmerged = {}
        return entries

    async def record_survivors(self, entries: Mapping[str, StoreEntry]) -> None:
        async with self._request("PUT", INDEX_NAME, _INDEX.dump_json(dict(entries))):
            pass

    async def close(self) -> None:
        await self._session.close()

    @asynccontextmanager
    async def _request(
        self, method: str, name: str, body: bytes | None = None
    ) -> AsyncIterator[ClientResponse]:
        """Yield a response that is a success or, except for a PUT, a 404."""
        kind = FailureKind.STORE_READ if method in ("GET", "HEAD") else FailureKind.STORE_WRITE
        store = self._shown_url
        url = (self._url / name).with_query(self._url.query)
        try:
            async with self._session.request(method, url, data=body) as response:
                is_absent = response.status == HTTPStatus.NOT_FOUND and method != "PUT"
                if not (response.ok or is_absent):
                    raise Failure(kind, f"The store {store} answered {method} with {response.status}.")
                yield response
        except (ClientError, TimeoutError) as error:
            raise Failure(kind, f"The store {store} failed a {method}: {type(error).__name__}.") from None
