"""Where the gateway spends its time, by cProfile, on one request after another."""

import signal
import sys
from collections import defaultdict
from collections.abc import Callable
from pstats import Stats
from typing import Any

import uvloop
from aiohttp import ClientSession

from benchmarks.common import markdown_table
from benchmarks.gateway import (
    INSTANT_SPEED,
    JSON_HEADERS,
    Json,
    agent_turns,
    post,
    short_body,
    start_emulated_engines,
)
from benchmarks.pools import start_lone_gateway, wait_until_healthy
from benchmarks.stack import Stack
from twin.specs.definition import ClusterDefinition

PARTS = {
    "calls to engines": ("gateway/http_client", "gateway/engine_client"),
    "serving the client": ("aiohttp/", "gateway/front/"),
    "parsing and writing JSON": ("gateway/bodies", "msgspec"),
    "counting tokens": ("gateway/tokens/",),
    "placement": ("twin/scheduling/", "gateway/serving_cluster", "gateway/placement"),
    "metrics": ("prometheus_client/", "gateway/metrics"),
    "protocols, retries and the rest": ("",),
}
"""A function belongs to the first part that has a piece of its file's path."""
BUILT_IN = "~"
WAITING = ("asyncio/runners", "uvloop/")
"""The event loop's own time is mostly its wait for the next event."""


async def ask_in_turn(url: str, new_body: Callable[[], Json], requests: int) -> None:
    async with ClientSession(headers=JSON_HEADERS, raise_for_status=True) as session:
        for _ in range(requests):
            await post(session, url, new_body())


def profile(
    stack: Stack, fleet: ClusterDefinition, new_body: Callable[[], Json], requests: int
) -> dict[str, float]:
    """Return each part's seconds. A function that ran less than once a request is taken for start-up."""
    process, url = start_lone_gateway(stack, fleet)
    process.kill()
    path = stack.folder / "profile"
    process.command = [
        sys.executable,
        "-m",
        "cProfile",
        "-o",
        str(path),
        "-m",
        "agents",
        *process.command[1:],
    ]
    process.start()
    wait_until_healthy(url)
    uvloop.run(ask_in_turn(url, new_body, requests))
    process.popen.send_signal(signal.SIGTERM)
    process.popen.wait()

    seconds = defaultdict[str, float](float)
    stats: Any = Stats(str(path))
    for (file, _, name), (_, _, _, _, callers) in stats.stats.items():
        for (callers_file, _, _), (calls, _, own_s, _) in callers.items():
            place = f"{file} {name}"
            if file == BUILT_IN and "msgspec" not in name:  # Such a function is a part of its caller.
                place = callers_file
            if calls >= requests and not any(piece in place for piece in WAITING):
                seconds[_part_of(place)] += own_s
    return seconds


def _part_of(place: str) -> str:
    return next(part for part, pieces in PARTS.items() if any(piece in place for piece in pieces))


def main() -> None:
    with Stack() as stack:
        fleet = start_emulated_engines(stack, INSTANT_SPEED)
        profiles = [profile(stack, fleet, short_body, 10_000), profile(stack, fleet, agent_turns(), 1500)]
    rows = [[part, *(f"{each[part] / sum(each.values()):.0%}" for each in profiles)] for part in PARTS]
    print(markdown_table(["part", "20 tokens", "an agent's turn of 100,000 tokens"], rows))


if __name__ == "__main__":
    main()
