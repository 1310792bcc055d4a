"""The hosts, as the process that drives them sees them."""

import asyncio
from typing import Any

from aiohttp import ClientError, ClientSession, ClientTimeout, TCPConnector

from agents.probe.wire import PEER_TIMEOUT_S, Counters, Peer, ProbeFailure, Setup
from agents.serving import bearer
from twin.errors import InputError
from twin.specs.sample import Message, ReadActivity


def session_with(key: str) -> ClientSession:
    timeout = ClientTimeout(connect=PEER_TIMEOUT_S)
    return ClientSession(connector=TCPConnector(limit=0), timeout=timeout, headers=bearer(key))


class Hosts:
    def __init__(self, session: ClientSession, urls: dict[str, str], setup: Setup) -> None:
        self._session = session
        self.urls = urls
        self.setup = setup
        self.peers: dict[str, Peer] = {}
        self.counters = dict.fromkeys(urls, Counters())
        self.silent: dict[str, str] = {}
        """The hosts that did not answer the last poll are listed here, each with the reason."""

    async def ask(self, node: str, route: str, body: Message | None = None, within_s: float = 0) -> Any:
        method, data = ("POST", body.model_dump_json()) if body else ("GET", None)
        try:
            async with self._session.request(
                method, f"{self.urls[node]}/{route}", data=data, timeout=ClientTimeout(within_s or None)
            ) as response:
                if response.status != 200:
                    raise ProbeFailure(f"{node}: {await response.text(errors='replace'):.300}")
                return await response.json()
        except (ClientError, TimeoutError) as error:
            raise ProbeFailure(
                f"{node}: no probe answers at {self.urls[node]} ({type(error).__name__})"
            ) from None

    async def set_up(self) -> None:
        try:
            found = await asyncio.gather(*(self.ask(node, "setup", self.setup, 60) for node in self.urls))
        except ProbeFailure as failure:
            raise InputError(str(failure)) from None
        self.peers = dict(zip(self.urls, map(Peer.model_validate, found), strict=True))

    async def poll(self) -> dict[str, ReadActivity]:
        """What each that answers has read since it last did."""
        found = await asyncio.gather(*map(self._poll, self.urls))
        return {node: reading for node, reading in zip(self.urls, found, strict=True) if reading}

    async def _poll(self, node: str) -> ReadActivity | None:
        within_s = 0.5 if node in self.silent else PEER_TIMEOUT_S
        try:
            new = Counters.model_validate(
                await self.ask(node, f"counters/{self.setup.scratch}", None, within_s)
            )
        except ProbeFailure as failure:
            self.silent[node] = str(failure)
            return None
        self.silent.pop(node, None)
        old, self.counters[node] = self.counters[node], new
        seconds = new.seconds - old.seconds
        busy = min(1, (new.busy_s - old.busy_s) / seconds)
        return ReadActivity(bytes_per_s=(new.read_bytes - old.read_bytes) / seconds, busy=busy)
