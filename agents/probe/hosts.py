"""The driver's client of the probe server on each host."""

import asyncio
from typing import Any

from aiohttp import ClientError, ClientSession, ClientTimeout, TCPConnector

from agents.probe.wire import PEER_TIMEOUT_S, Counters, Load, LoadResult, Peer, ProbeFailure, Setup
from agents.serving import bearer
from twin.errors import InputError
from twin.schema import Message
from twin.specs.sample import ReadActivity

SETUP_TIMEOUT_S = 60
SILENT_HOST_TIMEOUT_S = 0.5
"""A host that missed the last poll gets only this long, so that it does not hold up each second's sample."""


def new_session(key: str) -> ClientSession:
    timeout = ClientTimeout(connect=PEER_TIMEOUT_S)
    return ClientSession(connector=TCPConnector(limit=0), timeout=timeout, headers=bearer(key))


class ProbeHosts:
    """Every mapping here is keyed by the node's name."""

    def __init__(self, session: ClientSession, urls: dict[str, str], setup: Setup) -> None:
        self._session = session
        self._urls = urls
        self.setup = setup
        self.peers: dict[str, Peer] = {}
        self.counters = dict.fromkeys(urls, Counters())
        self.silent: dict[str, str] = {}
        """These hosts did not answer the last poll, each for the reason given."""

    async def set_up(self) -> None:
        requests = [self._request(node, "setup", self.setup, SETUP_TIMEOUT_S) for node in self._urls]
        try:
            answers = await asyncio.gather(*requests)
        except ProbeFailure as failure:
            raise InputError(str(failure)) from None
        for node, answer in zip(self._urls, answers, strict=True):
            self.peers[node] = Peer.model_validate(answer)

    async def load(self, prefill_node: str, load: Load) -> LoadResult:
        return LoadResult.model_validate(await self._request(prefill_node, "load", load, timeout_s=None))

    async def poll(self) -> dict[str, ReadActivity]:
        """Return what each host that answers has read since its last answer."""
        readings = await asyncio.gather(*(self._poll(node) for node in self._urls))
        return {node: reading for node, reading in zip(self._urls, readings, strict=True) if reading}

    async def _poll(self, node: str) -> ReadActivity | None:
        timeout_s = SILENT_HOST_TIMEOUT_S if node in self.silent else PEER_TIMEOUT_S
        try:
            answer = await self._request(node, f"counters/{self.setup.scratch}", None, timeout_s)
        except ProbeFailure as failure:
            self.silent[node] = str(failure)
            return None
        self.silent.pop(node, None)
        old = self.counters[node]
        new = Counters.model_validate(answer)
        self.counters[node] = new
        seconds = new.seconds - old.seconds
        return ReadActivity(
            bytes_per_s=(new.read_bytes - old.read_bytes) / seconds,
            busy=min(1, (new.busy_s - old.busy_s) / seconds),
        )

    async def _request(self, node: str, route: str, body: Message | None, timeout_s: float | None) -> Any:
        url = self._urls[node]
        method = "POST" if body else "GET"
        data = body.model_dump_json() if body else None
        try:
            async with self._session.request(
                method, f"{url}/{route}", data=data, timeout=ClientTimeout(timeout_s)
            ) as response:
                if response.status != 200:
                    raise ProbeFailure(f"{node}: {await response.text(errors='replace'):.300}")
                return await response.json()
        except (ClientError, TimeoutError) as error:
            raise ProbeFailure(f"{node}: no probe answers at {url} ({type(error).__name__})") from None
