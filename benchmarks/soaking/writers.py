"""Operators who change the policy at the same time, each write to a value of its own."""

import asyncio
import random
import time
from http import HTTPStatus
from itertools import count

from aiohttp import ClientResponse, ClientSession, ClientTimeout

from benchmarks.soaking.calls import NO_ANSWER
from benchmarks.soaking.record import PolicyWrite, Record, WriteOutcome

FIRST_BETA_S = 10
"""The preset's own value, 5, would not be stored."""
BETA_STEP_S = 0.001
THINK_S = 0.5
TIMEOUT = ClientTimeout(total=10)
"""A writer gives up during a long pause, and its write may still be committed afterwards."""
_OUTCOMES: dict[int, WriteOutcome] = {
    HTTPStatus.OK: WriteOutcome.ACKNOWLEDGED,
    HTTPStatus.PRECONDITION_FAILED: WriteOutcome.REFUSED,
    HTTPStatus.SERVICE_UNAVAILABLE: WriteOutcome.UNKNOWN,
}


class Writers:
    def __init__(self, api: ClientSession, cluster_urls: list[str], record: Record) -> None:
        """Each web process serves the cluster at one of the URLs."""
        self._api = api
        self._cluster_urls = cluster_urls
        self._record = record
        self._numbers = count()
        self._newest_revision: int | None = None

    async def run_one(self, seed: int, stop: asyncio.Event) -> None:
        """Keep writing through any web process. Half of the writes depend on the newest known revision."""
        chance = random.Random(seed)
        while not stop.is_set():
            if_match = chance.choice([None, self._newest_revision])
            await self.write(chance.choice(self._cluster_urls), if_match)
            await asyncio.sleep(chance.uniform(0, 2 * THINK_S))

    async def write(self, cluster_url: str, if_match: int | None = None) -> PolicyWrite:
        beta_s = FIRST_BETA_S + BETA_STEP_S * next(self._numbers)
        write = PolicyWrite(beta_s, time.time(), WriteOutcome.UNKNOWN, if_match=if_match)
        headers = {"If-Match": f'"{if_match}"'} if if_match else {}
        url = f"{cluster_url}/policy"
        try:
            async with self._api.put(url, json={"beta_s": beta_s}, headers=headers, timeout=TIMEOUT) as reply:
                outcome = _OUTCOMES.get(reply.status, WriteOutcome.ERROR)
                write = write._replace(outcome=outcome, revision=_revision_of(reply))
        except NO_ANSWER:
            pass
        self._newest_revision = write.revision or self._newest_revision
        self._record.writes.append(write)
        return write


def _revision_of(reply: ClientResponse) -> int | None:
    return int(reply.headers["ETag"].strip('W/"')) if reply.ok else None
