"""An upstream is one cluster, with every part of the gateway that belongs to it."""

import asyncio
import logging
from dataclasses import dataclass
from functools import partial
from typing import TYPE_CHECKING

from agents.gateway.attempt import Attempt
from agents.gateway.connectors import ConnectorRegistry
from agents.gateway.engine_client import EngineClient
from agents.gateway.health import HealthChecker
from agents.gateway.http_client import HttpClient
from agents.gateway.metrics import GatewayMetrics
from agents.gateway.model_cards import ModelCards
from agents.gateway.p2p_monitor import P2pMonitor
from agents.gateway.plan_store import PlanStore
from agents.gateway.protocols.table import ProtocolTable
from agents.gateway.relay import Relay
from agents.gateway.reporting import Problems, Reporter
from agents.gateway.served import ServedRequest
from agents.gateway.serving_cluster import QueueLimits
from agents.gateway.tokens.prefixes import PrefixIndex
from agents.gateway.turns_table import TurnsTable
from agents.link.uplink import Uplink
from agents.tasks import beside
from twin.errors import InputError
from twin.specs.sample import PODS

if TYPE_CHECKING:
    from agents.kubernetes.fleet import PodFleet

log = logging.getLogger(__name__)
POD_POLL_S = 0.05
REFUSED_RETRY_S = 10
SAVE_RETRY_S = 5


@dataclass(frozen=True)
class ClusterLink:
    """The command line opens these for each cluster."""

    uplink: Uplink
    plans: PlanStore
    turns: TurnsTable | None
    fleet: "PodFleet | None" = None


class Upstream:
    def __init__(
        self, link: ClusterLink, metrics: GatewayMetrics, engine_key: str, limits: QueueLimits, stall_s: float
    ) -> None:
        self.name = link.plans.cluster_name
        self.plans = link.plans
        self.engines = EngineClient(engine_key)
        self.prefixes = PrefixIndex()
        self.models = ModelCards(self.engines, link.plans, self.prefixes)
        self._uplink = link.uplink
        self._uplink.follower = link.plans
        self._turns = link.turns
        self._fleet = link.fleet
        self._metrics = metrics
        self._p2p = P2pMonitor()
        self._health = HealthChecker(self.engines, link.plans, self._p2p, stall_s)
        self._reporter = Reporter(link.uplink, link.plans, self._problems, link.fleet)
        side_client = HttpClient({})
        self._connectors = ConnectorRegistry(self.engines, side_client, link.plans)
        self.protocols = ProtocolTable(self._connectors, side_client)
        on_failure = partial(metrics.count_failure, self.name)
        self.relay = Relay(self.engines, self.protocols, limits, self._on_served, on_failure)

    async def run(self) -> None:
        """Run the cluster's background tasks until this is cancelled, or one of them fails."""
        tasks = [self._reporter.run(), self._health.run(), self._connectors.run(), self.models.run()]
        if self._fleet:
            tasks.append(self._follow_pods(self._fleet))
        async with beside(self._stay_connected(), *tasks):
            await self._retry_failed_saves()

    async def say_goodbye(self) -> None:
        """Tell the control plane that this gateway has stopped on purpose. `run` must still be running."""
        await self._reporter.finish()

    async def _stay_connected(self) -> None:
        """A refusal by the control plane stops the gateway only if it has nothing to serve.

        Otherwise it asks again, since nothing restarts a gateway that serves, and a refusal may be a proxy's.
        """
        last_logged = None
        while True:
            try:
                await self._uplink.stay_connected()
            except InputError as refusal:
                if self.plans.cluster is None:
                    raise
                if str(refusal) != last_logged:
                    last_logged = str(refusal)
                    log.error("%s; serving goes on, by the last plan", refusal)
            await asyncio.sleep(REFUSED_RETRY_S)

    async def _retry_failed_saves(self) -> None:
        while True:
            await asyncio.sleep(SAVE_RETRY_S)
            if self.plans.save_problem:
                self.plans.save()

    async def _follow_pods(self, fleet: "PodFleet") -> None:
        """The gateway watches the pods itself, so that it follows them while the control plane is away."""
        fleet.start()
        followed = None
        while True:
            latest = fleet.instances
            if latest is not None and latest is not followed:
                followed = latest
                self.plans.on_pods(latest)
            await asyncio.sleep(POD_POLL_S)

    def _problems(self) -> Problems:
        recording_problem = self._turns.problem if self._turns else None
        problems = {
            "connectors": self._connectors.problem,
            "recording": recording_problem,
            "state-file": self.plans.save_problem,
        }
        return problems | ({PODS: self._fleet.problem} if self._fleet else {})

    def _on_served(self, attempt: Attempt, ended_at: float) -> None:
        served = attempt.as_served(ended_at)
        self._learn_from(attempt, served)
        self._reporter.add(served)
        self._p2p.add(served)
        self._metrics.count_served(self.name, served)
        if self._turns:
            self._turns.add(served)

    def _learn_from(self, attempt: Attempt, served: ServedRequest) -> None:
        # A miss on vLLM's p2p tier may be that path's fault, and says nothing of the cache.
        read_by_p2p = served.reads.get("decode") and attempt.decode.instance.experimental_p2p_port
        self.prefixes.learn(
            served.prompt, served.prompt_tokens, None if read_by_p2p else served.cached_tokens
        )
        if served.response_key is not None and served.prompt_tokens:
            self.prefixes.learn_response(
                served.response_key, served.prompt_tokens + (served.output_tokens or 0)
            )
