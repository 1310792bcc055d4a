"""A twin that runs without end under a steady load, and keeps what each engine would export."""

from collections import Counter, defaultdict
from dataclasses import dataclass, field

from twin.simulator.hardware import Engine
from twin.simulator.population import Population
from twin.simulator.request import Request
from twin.simulator.twin import Twin
from twin.specs.cluster import ClusterSpec
from twin.specs.plan import Plan
from twin.specs.sample import Tier
from twin.specs.topology import Topology
from twin.specs.workload import Workload

WARM_UP_S = 60


@dataclass
class Work:
    """What one engine did since it was last asked."""

    requests: int = 0
    prompt_tokens: list[int] = field(default_factory=list)
    output_tokens: list[int] = field(default_factory=list)
    hit_tokens: Counter[Tier] = field(default_factory=Counter)
    first_token_s: list[float] = field(default_factory=list)
    tpot_s: list[float] = field(default_factory=list)
    storage_read_s: list[float] = field(default_factory=list)


class LiveTwin(Twin):
    def __init__(
        self, cluster: ClusterSpec, topology: Topology, plan: Plan, workload: Workload, seed: int = 0
    ) -> None:
        super().__init__(cluster, topology, plan, workload.max_think_s)
        self._work = defaultdict[Engine, Work](Work)
        self._ttft_s: list[float] = []
        self.population = Population(self, workload, seed)

    def take_work(self) -> tuple[dict[Engine, Work], list[float]]:
        """Each engine's work, and every request's TTFT."""
        taken = self._work, self._ttft_s
        self._work, self._ttft_s = defaultdict(Work), []
        return taken

    def prefilled(self, request: Request, sent_s: float) -> None:
        if not request.lost:
            self._count_prefill(request, self._work[request.prefiller])
        super().prefilled(request, sent_s)

    def _count_prefill(self, request: Request, work: Work) -> None:
        now = self.clock.now
        work.requests += 1
        work.prompt_tokens.append(request.input_tokens)
        in_hbm, in_dram = request.local_hit_tokens
        source: Tier = "decode" if request.home >= 0 else "storage"
        work.hit_tokens.update(
            {"hbm": in_hbm, "dram": in_dram, source: request.hit_tokens - in_hbm - in_dram}
        )
        work.first_token_s.append(now - request.placed_s)
        if request.read_bytes:
            work.storage_read_s.append(request.read_done_s - request.read_started_s)
        self._ttft_s.append(now - request.arrived_s)

    def finished(self, request: Request) -> None:
        if not request.lost:
            work = self._work[request.decoder]
            work.requests += 1
            work.output_tokens.append(request.output_tokens)
            if request.output_tokens > 1:
                work.tpot_s.append((self.clock.now - request.first_token_s) / (request.output_tokens - 1))
        super().finished(request)
