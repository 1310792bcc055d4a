"""The gateway's cost, beside vllm-router's, in front of emulated engines that take no time."""

import asyncio
import os
import random
import resource
import time
from collections import deque
from collections.abc import Awaitable, Callable
from statistics import median
from typing import Any, NamedTuple

import orjson
import uvloop
from aiohttp import ClientSession, TCPConnector

import twin
from agents.emulator.fleet import fleet_of
from agents.gateway.apis.completions import CHAT
from agents.gateway.placement import Placement
from agents.gateway.serving_cluster import QueueLimits, ServingCluster
from agents.gateway.tokens.prefixes import Prompt
from benchmarks.common import TargetResult, finish
from benchmarks.pools import StartedGateway, plan_for, start_lone_gateway, start_router, wait_until_healthy
from benchmarks.ports import free_ports
from benchmarks.stack import Stack
from twin.specs.definition import ClusterDefinition

MIN_PLACEMENTS_PER_S = 20_000
MAX_SHORT_RATIO = 2
MAX_LONG_RATIO = 1
"""The gateway may add these multiples of the latency that the router adds."""
STREAMS = 1000

INSTANT_SPEED = 1e6
SLOW_SPEED = 0.05
"""The emulated engines run this slowly to keep every stream open until the last has begun."""
SHORT_PROMPT_TOKENS = 20
LONG_PROMPT_TOKENS = 100_000
AGENT_MESSAGES = 200
SHORT_ROUNDS = 5000
LONG_ROUNDS = 500
LOAD_CLIENTS = 32
LOAD_REQUESTS = 20_000
STREAMED_TOKENS = 60
FILES_PER_STREAM = 8

PLACEMENTS = 100_000
REQUESTS_IN_FLIGHT = 4000
REQUESTS_IN_PREFILL = 500
HIT_TOKENS = range(999, 64_000, 997)
APPEND_TOKENS = 400
PROMPT_STRIDE = 7
"""Taking every seventh prompt mixes long prompts with short ones."""

Json = dict[str, Any]
JSON_HEADERS = {"Content-Type": "application/json"}
_random = random.Random(0)


class AddedLatency(NamedTuple):
    gateway_ms: float
    router_ms: float


class StreamCounts(NamedTuple):
    most_open: int
    ended_whole: int


def message_of(tokens: int, role: str = "user") -> Json:
    """Return a message that no engine or gateway has seen. The emulator counts four bytes as a token."""
    return {"role": role, "content": f"{_random.getrandbits(64):016x}" + " the" * (tokens - 4)}


def chat_body(*messages: Json, **fields: object) -> Json:
    return {"model": "ds-27b", "messages": messages, "max_tokens": 2} | fields


def short_body() -> Json:
    return chat_body(message_of(SHORT_PROMPT_TOKENS))


def unseen_long_body() -> Json:
    return chat_body(message_of(LONG_PROMPT_TOKENS))


def agent_turns() -> Callable[[], Json]:
    """Return a maker of an agent's turns, each of which has the same history and a new last message."""
    tokens = LONG_PROMPT_TOKENS // AGENT_MESSAGES
    roles = ["assistant" if number % 2 else "user" for number in range(AGENT_MESSAGES - 1)]
    history = [message_of(tokens, role) for role in roles]
    return lambda: chat_body(*history, message_of(tokens))


def start_emulated_engines(stack: Stack, speed: float) -> ClusterDefinition:
    port = free_ports(2)
    stack.start(f"engines-{port}", "twinpath-agent", "emulate", "paper-27b", "--port", port, "--speed", speed)
    fleet = fleet_of(twin.load_scenario("paper-27b"), "c", "vllm", first_port=port, decode_reads=False)
    wait_until_healthy(*(instance.url for instance in fleet.instances))
    return fleet


async def post(session: ClientSession, url: object, body: Json) -> Any:
    async with session.post(f"{url}{CHAT.path}", data=orjson.dumps(body)) as response:
        return orjson.loads(await response.read())


async def seconds_taken(request: Awaitable[object]) -> float:
    started_at = time.perf_counter()
    await request
    return time.perf_counter() - started_at


async def measure_added_latency(
    fleet: ClusterDefinition, gateway_url: str, router_url: str, new_body: Callable[[], Json], rounds: int
) -> AddedLatency:
    """Compare each with a client that calls both engines itself. They take turns, to share any noise.

    A shared host's speed drifts by more than the gateway adds, so the difference is taken within each round.
    """
    gateway_added_s = []
    router_added_s = []
    async with ClientSession(headers=JSON_HEADERS, raise_for_status=True) as session:

        async def call_engines_directly(body: Json) -> None:
            prefill, decode = fleet.instances
            handoff = {"kv_transfer_params": {"do_remote_decode": True}}
            reply = await post(session, prefill.url, CHAT.for_prefill(body) | handoff)
            await post(session, decode.url, body | {"kv_transfer_params": reply["kv_transfer_params"]})

        for _ in range(rounds):
            direct_s = await seconds_taken(call_engines_directly(new_body()))
            gateway_s = await seconds_taken(post(session, gateway_url, new_body()))
            router_s = await seconds_taken(post(session, router_url, new_body()))
            gateway_added_s.append(gateway_s - direct_s)
            router_added_s.append(router_s - direct_s)
    return AddedLatency(gateway_ms=1000 * median(gateway_added_s), router_ms=1000 * median(router_added_s))


async def measure_requests_per_core_s(proxy: StartedGateway) -> float:
    """Hold the proxy to one core, and divide by its CPU time, since the load and the engines need CPU too."""
    one_core = {min(os.sched_getaffinity(0))}
    for member in proxy.process.family():
        for thread in member.threads():
            os.sched_setaffinity(thread.id, one_core)
    async with ClientSession(headers=JSON_HEADERS, raise_for_status=True) as session:

        async def keep_asking() -> None:
            for _ in range(LOAD_REQUESTS // LOAD_CLIENTS):
                await post(session, proxy.url, short_body())

        before_s = proxy.process.cpu_s()
        await asyncio.gather(*(keep_asking() for _ in range(LOAD_CLIENTS)))
    return LOAD_REQUESTS / (proxy.process.cpu_s() - before_s)


async def open_streams(url: str) -> StreamCounts:
    open_now = 0
    most_open = 0
    body = short_body() | {"max_tokens": STREAMED_TOKENS, "stream": True}
    async with ClientSession(connector=TCPConnector(limit=0)) as session:

        async def ends_whole() -> bool:
            nonlocal open_now, most_open
            async with session.post(url + CHAT.path, json=body) as response:
                open_now += 1
                most_open = max(most_open, open_now)
                text = await response.text()
                open_now -= 1
                return text.count("tok ") == STREAMED_TOKENS and text.endswith("[DONE]\n\n")

        outcomes = await asyncio.gather(*(ends_whole() for _ in range(STREAMS)))
    return StreamCounts(most_open, ended_whole=outcomes.count(True))


async def measure_placements_per_s() -> float:
    """Take requests from arrival to end through the gateway's dispatcher, with 144 nodes of 8 engines."""
    settings = ["cluster.prefill.nodes=48", "cluster.decode.nodes=96"]
    scenario = twin.load_scenario("paper-660b", settings=settings)
    fleet = fleet_of(scenario, "c", "vllm", first_port=1, decode_reads=True)
    cluster = ServingCluster(fleet, plan_for(fleet))
    prompts = [Prompt([hit], hit + APPEND_TOKENS, seen_tokens=hit, hit_tokens=hit) for hit in HIT_TOKENS]
    limits = QueueLimits(requests=1, wait_s=1)

    in_flight = deque[Placement]()
    started_s = time.process_time()
    for number in range(PLACEMENTS):
        placement = Placement(prompts[number * PROMPT_STRIDE % len(prompts)], cluster.has_store)
        await cluster.place(placement, limits)
        in_flight.append(placement)
        if len(in_flight) > REQUESTS_IN_PREFILL:
            cluster.prefilled(in_flight[-REQUESTS_IN_PREFILL])
        if len(in_flight) > REQUESTS_IN_FLIGHT:
            cluster.release(in_flight.popleft())
    return PLACEMENTS / (time.process_time() - started_s)


def placement_target() -> TargetResult:
    rate = uvloop.run(measure_placements_per_s())
    name = "placements a second, 1,152 engines"
    return TargetResult(name, f"{rate:,.0f}", f"{MIN_PLACEMENTS_PER_S:,}", met=rate >= MIN_PLACEMENTS_PER_S)


def speed_targets(stack: Stack) -> list[TargetResult]:
    fleet = start_emulated_engines(stack, INSTANT_SPEED)
    gateway = start_lone_gateway(stack, fleet)
    router = start_router(stack, fleet)

    def latency(prompt: str, new_body: Callable[[], Json], rounds: int, max_ratio: float) -> TargetResult:
        added = uvloop.run(measure_added_latency(fleet, gateway.url, router.url, new_body, rounds))
        figure = f"{added.gateway_ms:.2f} ms; vllm-router {added.router_ms:.2f} ms"
        met = added.gateway_ms <= max_ratio * added.router_ms
        return TargetResult(f"added at the median, {prompt}", figure, f"{max_ratio} times the router's", met)

    long = f"{LONG_PROMPT_TOKENS:,} tokens"
    targets = [
        latency(f"{SHORT_PROMPT_TOKENS} tokens", short_body, SHORT_ROUNDS, MAX_SHORT_RATIO),
        latency(f"an agent's turn of {long}", agent_turns(), LONG_ROUNDS, MAX_LONG_RATIO),
        latency(f"{long} never seen before", unseen_long_body, LONG_ROUNDS, MAX_LONG_RATIO),
    ]
    ours = uvloop.run(measure_requests_per_core_s(gateway))
    routers = uvloop.run(measure_requests_per_core_s(router))
    figure = f"{ours:,.0f}; vllm-router {routers:,.0f}"
    return [*targets, TargetResult("requests a second on one core", figure, "reported", met=True)]


def streams_target(stack: Stack) -> TargetResult:
    fleet = start_emulated_engines(stack, SLOW_SPEED)
    gateway = start_lone_gateway(stack, fleet)
    ours = uvloop.run(open_streams(gateway.url))
    routers = uvloop.run(open_streams(start_router(stack, fleet).url))
    memory_mb = gateway.process.memory_bytes() / 1e6
    figure = (
        f"{ours.most_open:,} open, {ours.ended_whole:,} whole, in {memory_mb:.0f} MB; "
        f"vllm-router {routers.ended_whole:,} whole"
    )
    met = ours.most_open == STREAMS and ours.ended_whole == STREAMS
    return TargetResult("streams at once", figure, f"{STREAMS:,}", met)


def main() -> None:
    _, hard_limit = resource.getrlimit(resource.RLIMIT_NOFILE)
    resource.setrlimit(resource.RLIMIT_NOFILE, (FILES_PER_STREAM * STREAMS, hard_limit))
    targets = [placement_target()]
    with Stack() as stack:
        targets += speed_targets(stack)
        targets.append(streams_target(stack))
    finish(targets)


if __name__ == "__main__":
    main()
