"""Replays a workload's KV loads. Each agent loads its turns one after another, with no compute or pause."""

import asyncio
import time
from collections import defaultdict
from collections.abc import Iterator
from itertools import cycle, islice
from pathlib import Path
from random import choice

from agents.probe.hosts import ProbeHosts
from agents.probe.wire import Load, ProbeFailure
from twin.errors import InputError
from twin.scheduling.capabilities import Capabilities
from twin.scheduling.dispatcher import Dispatcher
from twin.scheduling.engine_map import EngineMap
from twin.scheduling.health import EngineHealth
from twin.scheduling.ticket import Ticket
from twin.specs.plan import Plan
from twin.specs.scenario import Scenario
from twin.workloads.generate import generate_turns
from twin.workloads.traces import read_trace
from twin.workloads.trajectory import PromptTokens, prompts_of

MAX_AGENTS = 4096
PAUSE_AFTER_FAILURE_S = 1
"""The hosts are polled each second, so a dead one is known after this long."""
Prompts = list[PromptTokens]


def trajectories_of(scenario: Scenario, block_tokens: int) -> list[Prompts]:
    """Return the turns of each trajectory that have at least one cached block to load."""
    workload = scenario.workload
    if workload.trace:
        trajectories = read_trace(Path(workload.trace), [])
    else:
        generated = generate_turns(workload, scenario.seed, block_tokens)
        trajectories = [turns.trajectory() for turns in islice(generated, min(workload.agents, MAX_AGENTS))]
    seen_blocks = set[int]()
    with_loads = []
    for trajectory in trajectories:
        prompts = [each for each in prompts_of(trajectory, seen_blocks) if each.hit_tokens >= block_tokens]
        if prompts:
            with_loads.append(prompts)
    if not with_loads:
        raise InputError("no turn of this workload has a cached block, so there is nothing to load")
    return with_loads


class LoadTicket(Ticket):
    __slots__ = ("placed",)

    def __init__(self, input_tokens: int, hit_tokens: int) -> None:
        super().__init__(input_tokens, hit_tokens)
        self.placed = asyncio.Event()


class Replay:
    def __init__(self, engine_map: EngineMap, hosts: ProbeHosts, plan: Plan) -> None:
        self.plan = plan
        self.latencies_s = defaultdict[str, list[float]](list)
        """Each load that needed no retry is timed under its path: `prefill`, `decode` or `split`."""
        self.failures: list[str] = []
        self._engine_map = engine_map
        self._block_tokens = engine_map.cluster.block_tokens
        self._hosts = hosts
        # The probe moves the KV itself, so it can do what the cluster's engines cannot.
        self._dispatcher = Dispatcher[LoadTicket](engine_map, plan, Capabilities())
        self._block_numbers = cycle(range(hosts.setup.blocks))
        self.follow(plan)

    def follow(self, plan: Plan) -> None:
        """Follow what the plan's policy asks, whether or not the cluster's engines can do it."""
        self.plan = plan
        self._dispatcher.follow(plan.model_copy(update={"switches": plan.wanted or plan.switches}))
        # A silent host is only suspect, so that prefill goes on reading when the last decode host is lost.
        silent = self._hosts.silent.keys()
        instances = self._engine_map.instances.values()
        self._dispatcher.set_health(
            {each.name: EngineHealth.SUSPECT for each in instances if not silent.isdisjoint(each.nodes)}
        )
        self._dispatch()

    async def run(self, trajectories: list[Prompts], agents: int) -> None:
        """Replay the trajectories in rotation, until cancelled."""
        endless = cycle(trajectories)
        await asyncio.gather(*(self._agent(endless) for _ in range(min(agents, MAX_AGENTS))))

    async def _agent(self, trajectories: Iterator[Prompts]) -> None:
        for prompts in trajectories:
            for input_tokens, hit_tokens in prompts:
                whole_block_tokens = hit_tokens - hit_tokens % self._block_tokens
                await self._play_turn(LoadTicket(input_tokens, whole_block_tokens))

    async def _play_turn(self, ticket: LoadTicket) -> None:
        self._dispatcher.submit(ticket)
        self._dispatch()
        await ticket.placed.wait()
        try:
            await self._load(ticket)
        except ProbeFailure as failure:
            self.failures.append(str(failure))
            await asyncio.sleep(PAUSE_AFTER_FAILURE_S)
        self._dispatcher.finished(ticket)
        self._dispatch()

    async def _load(self, ticket: LoadTicket) -> None:
        prefill_node = choice(ticket.placed_on["prefill"].mapped.nodes).name
        decode_node = choice(ticket.placed_on["decode"].mapped.nodes).name
        blocks = list(islice(self._block_numbers, ticket.hit_tokens // self._block_tokens))
        decode_blocks = ticket.read_tokens["decode"] // self._block_tokens
        if decode_node in self._hosts.silent:
            decode_blocks = 0
        load = Load(
            scratch=self._hosts.setup.scratch,
            blocks={"decode": blocks[:decode_blocks], "prefill": blocks[decode_blocks:]},
            decode=self._hosts.peers[decode_node],
        )
        began_at = time.monotonic()
        result = await self._hosts.load(prefill_node, load)
        if not result.retried_blocks:
            self.latencies_s[_path_of(load)].append(time.monotonic() - began_at)

    def _dispatch(self) -> None:
        for ticket in self._dispatcher.dispatch():
            ticket.placed.set()


def _path_of(load: Load) -> str:
    if not load.blocks["decode"]:
        return "prefill"
    return "split" if load.blocks["prefill"] else "decode"
