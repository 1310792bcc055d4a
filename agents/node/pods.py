"""The node agent scrapes the engines of a fleet of pods, and says of each what Kubernetes says."""

from collections import defaultdict
from typing import TYPE_CHECKING

from agents.collectors.connector import add_reads
from agents.node.discovery import EngineTarget
from twin.schema import MAX_DETAIL_CHARACTERS
from twin.specs.pods import PodInstance
from twin.specs.sample import PODS, CollectorHealth, InstanceSample, NodeSample, ReadActivity

if TYPE_CHECKING:
    from agents.kubernetes.fleet import PodFleet

_LAST_CLAIM_TO_AN_ADDRESS = ("terminating", "unready", "ready")


class PodEngines:
    """For each sample, call `targets` first. The other methods go by the pods that it saw."""

    def __init__(self, fleet: "PodFleet") -> None:
        self.fleet = fleet
        self._pods: dict[str, PodInstance] = {}
        self._have_been_ready: set[str] = set()
        """These are the uids of pods."""

    def targets(self) -> list[EngineTarget]:
        """Return each pod that has an address. A terminating one is scraped while its requests finish."""
        running = [pod for pod in self.fleet.instances or () if pod.state in _LAST_CLAIM_TO_AN_ADDRESS]
        running.sort(key=lambda pod: _LAST_CLAIM_TO_AN_ADDRESS.index(pod.state))
        by_url = {pod.url: pod for pod in running if pod.url}
        self._pods = {pod.name: pod for pod in by_url.values()}
        self._have_been_ready = {
            pod.uid for pod in running if pod.state == "ready" or pod.uid in self._have_been_ready
        }
        targets = [EngineTarget(url, pod.role, pod.name) for url, pod in by_url.items()]
        return sorted(targets, key=lambda target: target.name or "")

    def with_readiness(self, sample: InstanceSample) -> InstanceSample:
        pod = self._pods.get(sample.name)
        if pod is None or pod.state == "ready" or sample.state == "retired":
            return sample
        if pod.state == "terminating":
            state = "ready" if sample.engines else "retired"
        elif pod.uid in self._have_been_ready:
            state = "stale"
        else:
            state = "stale" if sample.state == "stale" and not sample.engines else "starting"
        detail = f"its pod {pod.detail}"[:MAX_DETAIL_CHARACTERS]
        return sample.model_copy(update={"state": state, "detail": detail})

    def names_on(self, node: str) -> set[str]:
        return {name for name, pod in self._pods.items() if pod.nodes == [node]}

    def reads(self, instances: list[InstanceSample]) -> dict[str, ReadActivity]:
        """Return the storage reads of each node whose pods all run the connector."""
        by_node = defaultdict[str, list[InstanceSample]](list)
        for instance in instances:
            pod = self._pods.get(instance.name)
            if pod and len(pod.nodes) == 1 and instance.state != "starting":
                by_node[pod.nodes[0]].append(instance)
        reads = {node: add_reads(NodeSample(name=node), hosted) for node, hosted in by_node.items()}
        return {node: activity for node, activity in reads.items() if activity}

    def health(self) -> dict[str, CollectorHealth]:
        if problem := self.fleet.problem:
            return {PODS: CollectorHealth(state="failed", detail=problem[:MAX_DETAIL_CHARACTERS])}
        if self.fleet.instances == []:
            detail = f"no pod matches {self.fleet.description}"
            return {PODS: CollectorHealth(state="absent", detail=detail[:MAX_DETAIL_CHARACTERS])}
        return {PODS: CollectorHealth(state="ok")}
