"""A twin that runs without end under a steady load, and keeps what each engine would export."""

from collections import Counter, defaultdict
from dataclasses import dataclass, field
from itertools import islice

import numpy as np

from twin.simulator.hardware import Engine
from twin.simulator.request import Request
from twin.simulator.twin import Twin
from twin.specs.cluster import Cluster
from twin.specs.plan import Plan
from twin.specs.sample import Tier
from twin.specs.topology import Topology
from twin.specs.workload import Workload
from twin.workloads.generate import Turns, generate_turns
from twin.workloads.load import profile_generated
from twin.workloads.trajectory import Trajectory

WARM_UP_S = 60


@dataclass
class Work:
    """What one engine did since it was last asked."""

    requests: int = 0
    prompt_tokens: int = 0
    generated_tokens: int = 0
    hit_tokens: Counter[Tier] = field(default_factory=Counter)
    first_token_s: list[float] = field(default_factory=list)
    tpot_s: list[float] = field(default_factory=list)
    storage_read_s: list[float] = field(default_factory=list)


class LiveTwin(Twin):
    """A fixed number of agents are at work: when one ends, another starts."""

    def __init__(
        self, cluster: Cluster, topology: Topology, plan: Plan, workload: Workload, seed: int = 0
    ) -> None:
        super().__init__(cluster, topology, plan, workload.max_think_s)
        self.topology = topology
        self._work = defaultdict[Engine, Work](Work)
        self._ttft_s: list[float] = []
        self._stream = generate_turns(workload, seed, cluster.storage.block_tokens)
        self.on_agent_done = lambda: self.play(Trajectory(next(self._stream)), self.clock.now)
        self._start_midway(workload, seed)

    def _start_midway(self, workload: Workload, seed: int) -> None:
        """At evenly spaced turns of the stream, which is where agents are found after running for ever."""
        spacing = profile_generated(workload, seed, self.cluster.storage.block_tokens)[1]
        pause_s = workload.tool_s + workload.think_share * workload.think_s
        turns: Turns = next(self._stream)
        position = spacing / 2
        for start_s in np.random.default_rng(seed).exponential(1 + pause_s, workload.agents).tolist():
            while position >= len(turns):
                position, turns = position - len(turns), next(self._stream)
            self.play(Trajectory(islice(turns, int(position), None)), start_s)
            position += spacing

    def take_work(self) -> tuple[dict[Engine, Work], list[float]]:
        """Each engine's work, and every request's TTFT."""
        taken = self._work, self._ttft_s
        self._work, self._ttft_s = defaultdict(Work), []
        self.log.take()
        return taken

    def prefilled(self, request: Request, sent_s: float) -> None:
        work, now = self._work[request.prefiller], self.clock.now
        work.requests += 1
        work.prompt_tokens += request.input_tokens
        in_hbm, in_dram = request.local_hit_tokens
        work.hit_tokens.update(
            {"hbm": in_hbm, "dram": in_dram, "storage": request.hit_tokens - in_hbm - in_dram}
        )
        work.first_token_s.append(now - request.placed_s)
        if request.read_bytes:
            work.storage_read_s.append(request.read_done_s - request.read_started_s)
        self._ttft_s.append(now - request.arrived_s)
        super().prefilled(request, sent_s)

    def finished(self, request: Request) -> None:
        work = self._work[request.decoder]
        work.requests += 1
        work.generated_tokens += request.output_tokens
        if request.output_tokens > 1:
            work.tpot_s.append((self.clock.now - request.first_token_s) / (request.output_tokens - 1))
        super().finished(request)
