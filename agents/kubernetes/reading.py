"""Reads all of a selector's groups together, since some of what a pod is depends on the others."""

from collections import Counter
from collections.abc import Iterator
from typing import NamedTuple

from agents.kubernetes.inspection import Address, EngineFacts, Inspector
from agents.kubernetes.instances import LLM_D_ROLE, Group, InstanceReader, PodOptions
from agents.kubernetes.pod import Pod
from twin.errors import InputError
from twin.schema import MAX_DETAIL_CHARACTERS
from twin.specs.pods import MAX_PODS, PodInstance
from twin.specs.roles import Role

MAX_FAILED_PODS = 64
"""Evicted pods stay listed until someone deletes them, so only this many failed ones are reported."""


class Reading(NamedTuple):
    instances: list[PodInstance]
    left_out: dict[str, str]
    """Each pod that is left out has the reason."""
    problems: list[str]


class _FrontEnd(NamedTuple):
    group: Group
    pod: Pod
    role: Role
    address: Address | None
    """The address is None unless the group is ready."""


class FleetReader:
    def __init__(self, options: PodOptions, inspector: Inspector) -> None:
        self.awaits_answers = False
        """Some ready pod's engine has not answered yet, so the pods should be read again soon."""
        self._options = options
        self._reader = InstanceReader(options)
        self._inspector = inspector
        self._model: str | None = None
        self._running_uids: set[str] = set()

    def read(self, groups: list[Group], is_first: bool) -> Reading | None:
        """Return the instances. A first reading is None until every ready engine has been asked once."""
        left_out: dict[str, str] = {}
        front_ends = list(self._front_ends(groups, left_out))
        addresses = [each.address for each in front_ends if each.address]
        self._inspector.inspect(addresses)
        unanswered = [address for address in addresses if self._inspector.facts(address) is None]
        self.awaits_answers = bool(unanswered)
        # After a restart, a pod that was serving must not be reported as unready while it is being asked.
        if is_first and not all(map(self._inspector.failure, unanswered)):
            return None
        instances = []
        for front_end in _with_lone_decode_as_colocated(self._of_one_model(front_ends, left_out)):
            try:
                instances.append(self._instance(front_end))
            except InputError as error:
                left_out[front_end.pod.metadata.name] = str(error)
        problems = self._unused_role_label(groups)
        return Reading(self._within_limits(instances, problems), left_out, problems)

    def _front_ends(self, groups: list[Group], left_out: dict[str, str]) -> Iterator[_FrontEnd]:
        for group in groups:
            is_ready = group.health()[0] == "ready"
            for pod in group.front_ends:
                try:
                    role = self._reader.role(group)
                    url = self._reader.url(pod) if role else None
                except InputError as error:
                    left_out[pod.metadata.name] = str(error)
                    continue
                address = Address(pod.metadata.uid, url) if url and is_ready else None
                if role:
                    yield _FrontEnd(group, pod, role, address)

    def _of_one_model(self, front_ends: list[_FrontEnd], left_out: dict[str, str]) -> list[_FrontEnd]:
        """Keep to the commonest model at first, and then to that one for as long as any pod may serve it."""
        models = Counter(
            self._facts(each).model for each in front_ends if each.pod.state in ("ready", "unready")
        )
        may_still_be_served = self._model is not None and (self._model in models or None in models)
        if not may_still_be_served:
            self._model = next((model for model, _ in models.most_common() if model), None)
        kept = []
        for front_end in front_ends:
            model = self._facts(front_end).model
            if model in (None, self._model):
                kept.append(front_end)
            else:
                left_out[front_end.pod.metadata.name] = (
                    f"it serves {model!r:.60}, and the others {self._model!r:.60}; select one model's pods"
                )
        return kept

    def _facts(self, front_end: _FrontEnd) -> EngineFacts:
        return (self._inspector.facts(front_end.address) if front_end.address else None) or EngineFacts()

    def _instance(self, front_end: _FrontEnd) -> PodInstance:
        group, pod, role, address = front_end
        facts = self._inspector.facts(address) if address else None
        instance = self._reader.instance(group, pod, role, facts or EngineFacts())
        if address is None or facts is not None:
            return instance
        cause = self._inspector.failure(address) or "it is being asked"
        detail = f"is ready, but has not answered at {address.url} ({cause})"
        return instance.model_copy(update={"state": "unready", "detail": detail[:MAX_DETAIL_CHARACTERS]})

    def _unused_role_label(self, groups: list[Group]) -> list[str]:
        label = self._options.role_label
        if label == LLM_D_ROLE or not groups or any(label in each.leader.metadata.labels for each in groups):
            return []
        return [f"--role-label has no effect, because no pod has the label {label}"]

    def _within_limits(self, instances: list[PodInstance], problems: list[str]) -> list[PodInstance]:
        """Return as many instances as a report holds. Of the failed ones, those just running come first."""
        failed = [each for each in instances if each.state == "failed"]
        failed.sort(key=lambda each: each.uid not in self._running_uids)
        running = [each for each in instances if each.state != "failed"]
        self._running_uids = {each.uid for each in running}
        most_running = MAX_PODS - MAX_FAILED_PODS
        if len(running) > most_running:
            problems.append(f"only {most_running:,} instances are read, and the selector matches more")
        return sorted(running[:most_running] + failed[:MAX_FAILED_PODS], key=lambda each: each.name)


def _with_lone_decode_as_colocated(front_ends: list[_FrontEnd]) -> list[_FrontEnd]:
    """llm-d labels its pods as decode in a fleet that has no prefill pod too, where they do all the work."""
    if any(each.role == "prefill" and each.pod.state != "failed" for each in front_ends):
        return front_ends
    return [
        each._replace(role="colocated")
        if each.role == "decode" and each.group.container.can_serve_alone
        else each
        for each in front_ends
    ]
