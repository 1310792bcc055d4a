"""Agents that each send one turn after another, through the gateway or any other router."""

import asyncio
import random
import time
from collections.abc import AsyncIterator, Iterator
from contextlib import asynccontextmanager
from math import log
from statistics import fmean
from typing import NamedTuple

import orjson
from aiohttp import ClientSession, ClientTimeout, TCPConnector

from benchmarks.real.engine import SERVED_NAME
from twin.specs.workload import Workload

CONTEXT_TOKENS = 2048
APPEND_TOKENS = 32
OUTPUT_TOKENS = 4
ORDINARY_TOKEN_IDS = range(10_000, 40_000)
THINK_TIME_QUANTILES = 32
KEEPALIVE_S = 4
"""An idle connection is closed before the 5 s after which vLLM's server would close it."""
TURN_TIMEOUT_S = 600


class TimedTurn(NamedTuple):
    ttft_s: float
    cached_tokens: int


class TrafficAgents:
    """Each agent has a long context of its own, and each turn adds new tokens to it.

    A turn's tokens replace the last turn's, so the load is the same from one minute to the next.
    """

    def __init__(self, count: int, think_s: float) -> None:
        self.turns: list[TimedTurn] = []
        self._think_s = think_s
        self._random = random.Random(0)
        self._think_times_s = self._draw_think_times()
        self.contexts = [self._tokens(CONTEXT_TOKENS) for _ in range(count)]

    async def warm_up(self, url: str) -> None:
        """Send each context once, so that its KV is in the store."""
        async with _session() as session:
            await asyncio.gather(*(self._take_turn(session, url, context) for context in self.contexts))

    @asynccontextmanager
    async def working(self, url: str, count: int | None = None) -> AsyncIterator[None]:
        """Keep the first `count` agents at work. A turn that fails ends the run."""

        async def work(context: list[int]) -> None:
            while True:
                await asyncio.sleep(next(self._think_times_s))
                self.turns.append(await self._take_turn(session, url, context))

        async with _session() as session, asyncio.TaskGroup() as group:
            tasks = [group.create_task(work(context)) for context in self.contexts[:count]]
            yield
            for task in tasks:
                task.cancel()

    async def _take_turn(self, session: ClientSession, url: str, context: list[int]) -> TimedTurn:
        body = {
            "model": SERVED_NAME,
            "prompt": context + self._tokens(APPEND_TOKENS),
            "max_tokens": OUTPUT_TOKENS,
            "ignore_eos": True,
            "stream": True,
            "stream_options": {"include_usage": True},
        }
        headers = {"X-Session-ID": str(hash(tuple(context)))}  # by which vllm-router keeps to one engine
        started_at = time.time()
        first_at = None
        usage = None
        async with session.post(
            f"{url}/v1/completions", json=body, headers=headers, raise_for_status=True
        ) as response:
            async for line in response.content:
                if line.startswith(b"data: {"):
                    first_at = first_at or time.time()
                    usage = orjson.loads(line.removeprefix(b"data: ")).get("usage")
        if not (first_at and usage):
            raise RuntimeError(f"A turn through {url} ended without its usage.")
        prompt_details = usage.get("prompt_tokens_details") or {}
        cached_tokens = prompt_details.get("cached_tokens") or 0
        return TimedTurn(first_at - started_at, cached_tokens)

    def _draw_think_times(self) -> Iterator[float]:
        """Yield shuffled quantiles of an exponential, so that even a short run has the right mean."""
        times = [-log(1 - (rank + 0.5) / THINK_TIME_QUANTILES) for rank in range(THINK_TIME_QUANTILES)]
        while True:
            self._random.shuffle(times)
            yield from (self._think_s * each / fmean(times) for each in times)

    def _tokens(self, count: int) -> list[int]:
        return self._random.choices(ORDINARY_TOKEN_IDS, k=count)


def workload_of(agents: int, think_s: float) -> Workload:
    """Return all that the twin is told of the traffic."""
    prompt = CONTEXT_TOKENS + APPEND_TOKENS
    observed = {
        "prompt_tokens": [[prompt, prompt, 1]],
        "output_tokens": [[OUTPUT_TOKENS, OUTPUT_TOKENS, 1]],
        "hit_rate": CONTEXT_TOKENS / prompt,
    }
    return Workload.model_validate({"observed": observed, "agents": agents, "tool_s": think_s})


def _session() -> ClientSession:
    connector = TCPConnector(limit=0, keepalive_timeout=KEEPALIVE_S)
    return ClientSession(connector=connector, timeout=ClientTimeout(TURN_TIMEOUT_S))
