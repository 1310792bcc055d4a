"""A workload's KV loads, one after another for each agent, with no compute and no pause between."""

import asyncio
import time
from collections import defaultdict
from collections.abc import Iterator
from itertools import cycle, islice
from pathlib import Path
from random import choice

from agents.probe.hosts import Hosts
from agents.probe.wire import Load, ProbeFailure
from twin.errors import InputError
from twin.scheduling.capabilities import Capabilities
from twin.scheduling.dispatcher import Dispatcher, EngineHealth
from twin.scheduling.engine_map import EngineMap
from twin.scheduling.ticket import Ticket
from twin.specs.plan import Plan
from twin.specs.scenario import Scenario
from twin.workloads.generate import generate_turns
from twin.workloads.load import prompts_of
from twin.workloads.traces import read_trace
from twin.workloads.trajectory import Trajectory

MOST_AGENTS = 4096
Prompts = list[tuple[int, int]]


def trajectories_of(scenario: Scenario, block_tokens: int) -> list[Prompts]:
    """The turns that have a block or more to load."""
    workload, seen = scenario.workload, set[int]()
    if workload.trace:
        every = read_trace(Path(workload.trace), [])
    else:
        drawn = islice(
            generate_turns(workload, scenario.seed, block_tokens), min(workload.agents, MOST_AGENTS)
        )
        every = list(map(Trajectory, drawn))
    loads = ([turn for turn in prompts_of(each, seen) if turn[1] >= block_tokens] for each in every)
    if not (found := list(filter(None, loads))):
        raise InputError("no turn of this workload has a cached block, so there is nothing to load")
    return found


class Waiting(Ticket):
    __slots__ = ("placed",)
    placed: asyncio.Event


class Replay:
    def __init__(self, engine_map: EngineMap, hosts: Hosts, plan: Plan) -> None:
        self._engine_map, self._hosts, self.plan = engine_map, hosts, plan
        # The probe moves the KV itself, so it can do what the cluster's engines cannot.
        self._dispatcher = Dispatcher[Waiting](engine_map, plan, Capabilities())
        self._blocks = cycle(range(hosts.setup.blocks))
        self.latencies_s = defaultdict[str, list[float]](list)
        self.failures: list[str] = []
        self.follow(plan)

    def follow(self, plan: Plan) -> None:
        """By what the policy asks, whether or not the cluster's engines can do it."""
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
        """Until it is cancelled."""
        endless = cycle(trajectories)
        await asyncio.gather(*(self._agent(endless) for _ in range(min(agents, MOST_AGENTS))))

    async def _agent(self, trajectories: Iterator[Prompts]) -> None:
        for prompts in trajectories:
            for input_tokens, hit_tokens in prompts:
                ticket = Waiting(input_tokens, hit_tokens - hit_tokens % self._engine_map.shape.block_tokens)
                ticket.placed = asyncio.Event()
                self._dispatcher.submit(ticket)
                self._dispatch()
                await ticket.placed.wait()
                try:
                    await self._load(ticket)
                except ProbeFailure as failure:
                    self.failures.append(str(failure))
                    await asyncio.sleep(1)  # by then a dead host is known
                self._dispatcher.finished(ticket)
                self._dispatch()

    async def _load(self, ticket: Waiting) -> None:
        engines, block_tokens = self._engine_map.engines, self._engine_map.shape.block_tokens
        prefill = choice(engines["prefill"][ticket.prefill].nodes).name
        decode = choice(engines["decode"][ticket.decode].nodes).name
        blocks = list(islice(self._blocks, ticket.hit_tokens // block_tokens))
        cut = 0 if decode in self._hosts.silent else ticket.decode_read_tokens // block_tokens
        parts = {"decode": blocks[:cut], "prefill": blocks[cut:]}
        load = Load(scratch=self._hosts.setup.scratch, blocks=parts, decode=self._hosts.peers[decode])
        began = time.monotonic()
        if not (await self._hosts.ask(prefill, "load", load))["retried_blocks"]:
            path = "prefill" if not cut else "decode" if cut == len(blocks) else "split"
            self.latencies_s[path].append(time.monotonic() - began)

    def _dispatch(self) -> None:
        for ticket in self._dispatcher.dispatch():
            ticket.placed.set()
