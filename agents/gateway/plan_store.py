"""The last topology and plan, as the gateway serves and saves them."""

import logging
from pathlib import Path

from agents.gateway.errors import Rejection
from agents.gateway.peers import PeerGateways
from agents.gateway.serving_cluster import ServingCluster
from agents.gateway.state_file import StateFile, load_state, save_state
from agents.link.follower import Follower
from twin.control.pods import Blueprint, NoWholeCluster, with_pods
from twin.errors import InputError
from twin.specs.definition import ClusterDefinition
from twin.specs.messages import Peers
from twin.specs.plan import Plan
from twin.specs.pods import PodInstance

log = logging.getLogger(__name__)


class PlanStore(Follower):
    """Applies each topology and plan to the serving cluster, and saves them."""

    def __init__(
        self, cluster_name: str, path: Path, gateway_name: str = "gateway", pods: str | None = None
    ) -> None:
        """`pods` describes the pods that `on_pods` is given, if the instances are to be theirs."""
        super().__init__()
        self.cluster_name = cluster_name
        self.peers = PeerGateways(gateway_name)
        self.cluster: ServingCluster | None = None
        self.problem: str | None = "the control plane has not yet sent a topology and a plan"
        """The problem says why the latest topology is not being served, if it is not."""
        self.save_problem: str | None = None
        self._path = path
        self._pods = pods
        self._ready_pods: list[PodInstance] | None = None
        self._has_new_engines = True
        saved = load_state(path)
        self._saved = saved
        if saved is None:
            return
        if saved.definition.name != cluster_name:
            raise InputError(
                f"the state file {path} belongs to the cluster {saved.definition.name}; give another --state"
            )
        self.definition = saved.definition
        self.plan = saved.plan
        self._apply()

    def require_cluster(self) -> ServingCluster:
        if self.cluster is None:
            raise Rejection(503, f"the gateway has no engines for {self.cluster_name}: {self.problem}")
        return self.cluster

    def on_topology(self, definition: ClusterDefinition, previous: ClusterDefinition | None) -> None:
        self._has_new_engines = True
        self._apply()
        self.save()

    def on_pods(self, pods: list[PodInstance]) -> None:
        """Serve the pods that are ready. The requests of any other finish where they are."""
        ready = [pod for pod in pods if pod.state == "ready"]
        if ready != self._ready_pods:
            self._ready_pods = ready
            self._has_new_engines = True
            self._apply()
            self.save()

    def on_plan(self, plan: Plan) -> None:
        self._apply()
        self.save()

    def on_peers(self, peers: Peers) -> None:
        if self.cluster:
            self.peers.update(self.cluster, peers)

    def save(self) -> None:
        """Save what is being served, unless the file already has it. Call this again after a failure."""
        if self.cluster is None or self.plan is None:
            return
        state = StateFile(definition=self.cluster.definition, plan=self.plan)
        try:
            if state != self._saved:
                save_state(self._path, state)
        except OSError as error:
            if self.save_problem is None:
                self.save_problem = (
                    f"cannot save the plan, so a restart will need the control plane: "
                    f"{error.strerror} ({self._path})"
                )
                log.error("%s", self.save_problem)
        else:
            self._saved = state
            self.save_problem = None

    def _apply(self) -> None:
        if self.definition and not self.definition.cluster:
            self.problem = self._why_undeclared(self.definition)
        elif self.definition and self.plan and self._has_new_engines:
            self._has_new_engines = False
            self._apply_topology(self.definition, self.plan)
        if self.cluster and self.plan:
            self.cluster.follow(self.plan)

    def _why_undeclared(self, definition: ClusterDefinition) -> str:
        if not self._pods:
            return f"{definition.name} declares no model and no pools"
        if not self._ready_pods:
            return f"no pod is ready (of those that match {self._pods})"
        return (
            "the control plane has not yet made pools of the pods; it needs a model (--model), "
            f"and the Topology tab of {definition.name} says what else"
        )

    def _apply_topology(self, definition: ClusterDefinition, plan: Plan) -> None:
        """Serve the topology. If that is impossible, report why, and go on serving the last one."""
        try:
            served = self._with_ready_pods(definition)
            if self.cluster is None:
                self.cluster = ServingCluster(served, plan)
            elif served != self.cluster.definition:
                self.cluster.redefine(served)
        except InputError as error:
            if str(error) != self.problem:
                log.error("the new topology is not used: %s", error)
            self.problem = str(error)
        else:
            self.problem = None
        if self.cluster and self._ready_pods is not None:
            # The last topology may still have pods that are ready no longer.
            ready = {(pod.name, pod.url) for pod in self._ready_pods}
            instances = self.cluster.instances.values()
            self.cluster.withhold({each.name for each in instances if (each.name, each.url) not in ready})

    def _with_ready_pods(self, definition: ClusterDefinition) -> ClusterDefinition:
        """Until the pods have been listed, those that the definition was last known to have stand in."""
        assert definition.cluster
        if self._ready_pods is not None:
            try:
                return with_pods(definition, self._ready_pods, Blueprint.of(definition.cluster)).definition
            except NoWholeCluster as error:
                raise InputError(f"{error} (of those that match {self._pods})") from None
        if self._pods and not definition.follows_pods:
            raise InputError("the pods have not been listed yet")
        return definition
