"""What the gateway adds to a request, beside vllm-router, in front of emulated engines that take no time."""

import asyncio
import resource
import time
from collections import deque
from statistics import median
from typing import Any

import orjson
import psutil
import uvloop
from aiohttp import ClientSession, TCPConnector

import twin
from agents.emulator.fleet import fleet_of
from agents.gateway.prefixes import PrefixIndex
from agents.gateway.protocols.vllm import prefill_body
from agents.gateway.serving_cluster import ServingCluster
from benchmarks.common import TargetResult, finish
from benchmarks.pools import plan_for, start_lone_gateway, start_router, wait_until_healthy
from benchmarks.ports import free_ports
from benchmarks.stack import Stack
from twin.specs.definition import ClusterDefinition

CHAT, STREAMS = "/v1/chat/completions", 1000


def chat(tokens: int, **fields: object) -> dict[str, Any]:
    messages = [{"role": "user", "content": "four" * tokens}]
    return {"model": "ds-27b", "messages": messages, "max_tokens": 2} | fields


def emulate(stack: Stack, speed: float) -> ClusterDefinition:
    port = free_ports(2)
    stack.start(f"engines-{port}", "twinpath-agent", "emulate", "paper-27b", "--port", port, "--speed", speed)
    fleet = fleet_of(twin.load_scenario("paper-27b"), "c", "vllm", port, False)
    wait_until_healthy(*(each.url for each in fleet.instances))
    return fleet


async def added_ms(fleet: ClusterDefinition, urls: list[str], tokens: int, rounds: int) -> list[float]:
    """Over a client that calls both engines itself. They take turns, so that noise falls on each alike."""
    body, times_s = chat(tokens), [list[float]() for _ in range(1 + len(urls))]
    async with ClientSession(headers={"Content-Type": "application/json"}, raise_for_status=True) as session:

        async def post(url: object, body: dict[str, Any]) -> Any:
            async with session.post(f"{url}{CHAT}", data=orjson.dumps(body)) as response:
                return orjson.loads(await response.read())

        async def directly() -> None:
            prefill, decode = fleet.instances
            reply = await post(
                prefill.url, prefill_body(body) | {"kv_transfer_params": {"do_remote_decode": True}}
            )
            await post(decode.url, body | {"kv_transfer_params": reply["kv_transfer_params"]})

        for _ in range(rounds):
            for taken, request in zip(times_s, [directly(), *(post(url, body) for url in urls)], strict=True):
                began = time.perf_counter()
                await request
                taken.append(time.perf_counter() - began)
    return [1e3 * (median(taken) - median(times_s[0])) for taken in times_s[1:]]


async def streams(url: str) -> tuple[int, int]:
    """The most that were open at once, and how many ended whole."""
    open_now = most = 0
    async with ClientSession(connector=TCPConnector(limit=0)) as session:

        async def stream() -> bool:
            nonlocal open_now, most
            async with session.post(url + CHAT, json=chat(20, max_tokens=60, stream=True)) as response:
                most = max(most, open_now := open_now + 1)
                text = await response.text()
                open_now -= 1
                return text.count("tok ") == 60 and text.endswith("[DONE]\n\n")

        whole = sum(await asyncio.gather(*(stream() for _ in range(STREAMS))))
    return most, whole


async def placements_per_s(count: int = 100_000, in_flight: int = 4000) -> float:
    """Through the gateway's own pool, each from its arrival to its end, with 48 and 96 nodes of 8 engines."""
    scenario = twin.load_scenario(
        "paper-660b", settings=["cluster.prefill.nodes=48", "cluster.decode.nodes=96"]
    )
    fleet = fleet_of(scenario, "c", "vllm", 1, True)
    pool, held = ServingCluster(fleet, plan_for(fleet)), deque[Any]()
    prompts = [
        PrefixIndex().look_up(CHAT, chat(1))._replace(tokens=n + 400, hit_tokens=n)
        for n in range(999, 64000, 997)
    ]
    began = time.process_time()
    for number in range(count):
        placing = pool.pair_for(prompts[number * 7 % len(prompts)], 1)
        held.append((placing, await placing.__aenter__()))
        if len(held) > in_flight // 8:
            pool.prefilled(held[-in_flight // 8][1])
        if len(held) > in_flight:
            await held.popleft()[0].__aexit__(None, None, None)
    return count / (time.process_time() - began)


def main() -> None:
    resource.setrlimit(resource.RLIMIT_NOFILE, (8 * STREAMS, resource.getrlimit(resource.RLIMIT_NOFILE)[1]))
    rate = uvloop.run(placements_per_s())
    targets = [TargetResult("placements a second, 1,152 engines", f"{rate:,.0f}", "20,000", rate >= 20_000)]
    with Stack() as stack:
        fleet = emulate(stack, 1e6)
        urls = [start_lone_gateway(stack, fleet)[1], start_router(stack, fleet)]
        for tokens, rounds, goal in (20, 2000, "3 ms"), (100_000, 200, "reported"):
            ours, theirs = uvloop.run(added_ms(fleet, urls, tokens, rounds))
            figure = f"{ours:.2f} ms; vllm-router {theirs:.2f} ms"
            targets.append(
                TargetResult(f"added at the median, {tokens:,} tokens", figure, goal, tokens > 20 or ours < 3)
            )
        fleet = emulate(stack, 0.05)
        gateway, url = start_lone_gateway(stack, fleet)
        (most, whole), theirs_whole = (
            uvloop.run(streams(url)),
            uvloop.run(streams(start_router(stack, fleet)))[1],
        )
        memory = psutil.Process(gateway.popen.pid).memory_info().rss / 1e6
        figure = f"{most:,} open, {whole:,} whole, in {memory:.0f} MB; vllm-router {theirs_whole:,} whole"
        targets.append(TargetResult("streams at once", figure, f"{STREAMS:,}", most == whole == STREAMS))
    finish(targets)


if __name__ == "__main__":
    main()
