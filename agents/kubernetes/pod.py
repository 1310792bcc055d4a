"""A pod as the API server describes it, cut down to the fields that Twinpath reads."""

from datetime import datetime, timedelta

from pydantic import BaseModel, ConfigDict, Field
from pydantic.alias_generators import to_camel

from twin.specs.pods import PodState

_VOLUNTARY_DISRUPTION = "EvictionByEvictionAPI"
"""`kubectl drain` and node autoscalers evict with this reason. Every other disruption is nobody's choice."""
CRASH_BEFORE_DELETION = timedelta(seconds=30)
"""A LeaderWorkerSet deletes a group as soon as one of its containers restarts."""


class _Object(BaseModel):
    model_config = ConfigDict(alias_generator=to_camel, frozen=True)


class Metadata(_Object):
    name: str
    namespace: str
    uid: str
    labels: dict[str, str] = {}
    annotations: dict[str, str] = {}
    deletion_timestamp: datetime | None = None
    deletion_grace_period_seconds: int = 0


class EnvVar(_Object):
    name: str
    value: str | None = None


class ContainerPort(_Object):
    name: str = ""
    container_port: int


class HttpGet(_Object):
    port: int | str


class Probe(_Object):
    http_get: HttpGet | None = None


class Resources(_Object):
    limits: dict[str, str] = {}


class Container(_Object):
    name: str
    image: str = ""
    command: list[str] = []
    args: list[str] = []
    env: list[EnvVar] = []
    ports: list[ContainerPort] = []
    readiness_probe: Probe = Field(default_factory=Probe)
    resources: Resources = Field(default_factory=Resources)


class PodSpec(_Object):
    containers: list[Container]
    node_name: str = ""
    node_selector: dict[str, str] = {}


class Condition(_Object):
    type: str
    status: str
    reason: str = ""


class Waiting(_Object):
    reason: str = ""


class Terminated(_Object):
    exit_code: int
    reason: str = ""
    finished_at: datetime | None = None

    def __str__(self) -> str:
        return f"{self.reason or 'exited'} with code {self.exit_code}"


class ContainerState(_Object):
    waiting: Waiting | None = None
    terminated: Terminated | None = None


class ContainerStatus(_Object):
    ready: bool = False
    state: ContainerState = Field(default_factory=ContainerState)
    last_state: ContainerState = Field(default_factory=ContainerState)


class PodStatus(_Object):
    phase: str = "Pending"
    reason: str = ""
    pod_ip: str = Field("", alias="podIP")
    conditions: list[Condition] = []
    container_statuses: list[ContainerStatus] = []


class Pod(_Object):
    metadata: Metadata
    spec: PodSpec
    status: PodStatus = Field(default_factory=PodStatus)

    @property
    def state(self) -> PodState:
        if self.metadata.deletion_timestamp:
            return "failed" if self._disruption() or self._was_down_before_deletion() else "terminating"
        if self.status.phase in ("Failed", "Succeeded"):
            return "failed"
        ready = self._condition("Ready")
        return "ready" if ready and ready.status == "True" and self.status.pod_ip else "unready"

    @property
    def symptom(self) -> str:
        """The words say why the pod is not ready, and complete a sentence that starts with the pod."""
        verbs = {
            "ready": "",
            "terminating": "is terminating",
            "failed": "has failed",
            "unready": "is not ready",
        }
        state = self.state
        reasons = self._reasons() if state in ("failed", "unready") else []
        return f"{verbs[state]} ({'; '.join(reasons)})" if reasons else verbs[state]

    def _reasons(self) -> list[str]:
        """Return Kubernetes' own words for what is wrong, such as `CrashLoopBackOff`."""
        scheduled = self._condition("PodScheduled")
        reasons = [self.status.reason, self._disruption(), scheduled.reason if scheduled else ""]
        for container in self._unready_containers():
            ended = container.state.terminated or container.last_state.terminated
            reasons.append(container.state.waiting.reason if container.state.waiting else "")
            reasons.append(str(ended) if ended else "")
        return [reason for reason in dict.fromkeys(reasons) if reason]

    def _disruption(self) -> str:
        """Return why Kubernetes is taking the pod away, as it does when the pod's node is lost."""
        disruption = self._condition("DisruptionTarget")
        if disruption and disruption.status == "True" and disruption.reason != _VOLUNTARY_DISRUPTION:
            return disruption.reason
        return ""

    def _was_down_before_deletion(self) -> bool:
        assert self.metadata.deletion_timestamp
        grace = timedelta(seconds=self.metadata.deletion_grace_period_seconds)
        deleted_at = self.metadata.deletion_timestamp - grace
        crashes = [each.last_state.terminated for each in self._unready_containers()]
        crash_times = [crash.finished_at for crash in crashes if crash and crash.finished_at]
        return any(deleted_at - CRASH_BEFORE_DELETION <= at <= deleted_at for at in crash_times)

    def _unready_containers(self) -> list[ContainerStatus]:
        return [each for each in self.status.container_statuses if not each.ready]

    def _condition(self, kind: str) -> Condition | None:
        return next((each for each in self.status.conditions if each.type == kind), None)
