"""A fleet is the instances that one selector's pods make up, kept current by threads of its own."""

import logging
import time
from collections.abc import Iterator
from threading import Event, Thread
from typing import NamedTuple

from agents.kubernetes.api import PodApi
from agents.kubernetes.inspection import RETRY_S, Address, EngineFacts, Inspector
from agents.kubernetes.instances import LWS_WORKERS, Group, InstanceReader, PodOptions, groups_of
from agents.kubernetes.pod import Pod
from agents.kubernetes.watch import PodWatch
from twin.errors import InputError
from twin.specs.pods import MAX_DETAIL_CHARACTERS, MAX_PODS, Declared, PodInstance, PodReport
from twin.specs.roles import Role

log = logging.getLogger(__name__)
REPEAT_REPORT_S = 5
MIN_REFRESH_S = 0.05
"""The changes that come within this time are read together."""
MAX_FAILED_PODS = 64
"""Evicted pods stay listed until someone deletes them, so only this many failed ones are reported."""


class _FrontEnd(NamedTuple):
    group: Group
    pod: Pod
    role: Role
    address: Address | None
    """The address is None unless the group is ready."""


class PodFleet:
    """The constructor lists the pods, and raises an InputError if Kubernetes refuses that."""

    def __init__(self, options: PodOptions, declared: Declared) -> None:
        self.instances: list[PodInstance] | None = None
        """The list is None until the pods have first been read. A change replaces it."""
        api = PodApi()
        namespaces = options.namespaces or [api.own_namespace]
        self.description = f"{options.selector} in the namespace {' or '.join(namespaces)}"
        self._scope = f"{self.description} {options.role_label} {options.default_role} {options.port}"
        self._declared = declared
        self._reader = InstanceReader(options)
        self._changed = Event()
        self._inspector = Inspector(self._changed.set)
        self._selected = [PodWatch(api, each, options.selector, self._changed.set) for each in namespaces]
        self._workers = [PodWatch(api, each, LWS_WORKERS, self._changed.set) for each in namespaces]
        self._problems: list[str] = []
        self._has_asked_every_engine = False
        self._reported: list[PodInstance] | None = None
        self._reported_at = 0.0
        self._is_stopped = False
        for watch in self._watches:
            watch.list_first()

    @property
    def watch_problem(self) -> str | None:
        return next((watch.problem for watch in self._watches if watch.problem), None)

    @property
    def problem(self) -> str | None:
        """The problem says why the instances may be out of date, or why some pods are not among them."""
        return self.watch_problem or "; ".join(self._problems) or None

    def start(self) -> None:
        for watch in self._watches:
            watch.start()
        Thread(target=self._run, name="pods", daemon=True).start()

    def stop(self) -> None:
        self._is_stopped = True
        for watch in self._watches:
            watch.stop()

    def read_once(self) -> list[PodInstance]:
        """Return the instances, before any `start`. Raise an InputError if the pods could not be listed."""
        if self.watch_problem:
            raise InputError(self.watch_problem)
        while self.instances is None:
            self._refresh()
            self._changed.wait(MIN_REFRESH_S)
            self._changed.clear()
        return self.instances

    def next_report(self) -> PodReport | None:
        """Return a report if the instances have changed, or the last is old. A broken watch gives none."""
        instances = self.instances
        is_due = instances is not self._reported or time.monotonic() >= self._reported_at + REPEAT_REPORT_S
        if instances is None or self.watch_problem or not is_due:
            return None
        self._reported = instances
        self._reported_at = time.monotonic()
        scope = self._scope[:MAX_DETAIL_CHARACTERS]
        return PodReport(scope=scope, instances=instances, declared=self._declared)

    @property
    def _watches(self) -> list[PodWatch]:
        return self._selected + self._workers

    def _run(self) -> None:
        was_broken = False
        while not self._is_stopped:
            self._changed.clear()
            problem = self.watch_problem
            if bool(problem) != was_broken:
                log.warning("%s", problem or "the pods are being watched again")
            was_broken = bool(problem)
            try:
                self._refresh()
            except Exception as error:  # The fleet would otherwise stand still, and nobody would know.
                log.exception("the pods cannot be read")
                self._problems = [f"the pods cannot be read: {error}"]
            time.sleep(MIN_REFRESH_S)
            self._changed.wait(None if self._has_asked_every_engine else RETRY_S)

    def _refresh(self) -> None:
        if any(watch.pods is None for watch in self._watches):
            return
        problems: list[str] = []
        front_ends = list(self._front_ends(problems))
        addresses = [each.address for each in front_ends if each.address]
        self._inspector.inspect(addresses)
        unanswered = [address for address in addresses if self._inspector.facts(address) is None]
        self._has_asked_every_engine = not unanswered
        # After a restart, a pod that was serving must not be reported as unready while it is being asked.
        if self.instances is None and not all(map(self._inspector.failure, unanswered)):
            return
        instances = []
        for front_end in _with_lone_decode_as_colocated(front_ends):
            try:
                instances.append(self._instance(front_end))
            except InputError as error:
                problems.append(_left_out(front_end.pod, error))
        self._publish(instances, problems)

    def _front_ends(self, problems: list[str]) -> Iterator[_FrontEnd]:
        for group in groups_of(_pods_of(self._selected), _pods_of(self._workers)):
            is_ready = group.health()[0] == "ready"
            for pod in group.front_ends:
                try:
                    role = self._reader.role(group)
                    url = self._reader.url(pod) if role else None
                except InputError as error:
                    problems.append(_left_out(pod, error))
                    continue
                if role:
                    yield _FrontEnd(
                        group, pod, role, Address(pod.metadata.uid, url) if url and is_ready else None
                    )

    def _instance(self, front_end: _FrontEnd) -> PodInstance:
        group, pod, role, address = front_end
        facts = self._inspector.facts(address) if address else None
        instance = self._reader.instance(group, pod, role, facts or EngineFacts())
        if address is None or facts is not None:
            return instance
        cause = self._inspector.failure(address) or "it is being asked"
        detail = f"is ready, but has not answered at {address.url} ({cause})"
        return instance.model_copy(update={"state": "unready", "detail": detail[:MAX_DETAIL_CHARACTERS]})

    def _publish(self, instances: list[PodInstance], problems: list[str]) -> None:
        was_listed = {each.uid for each in self.instances or () if each.state != "failed"}
        failed = [each for each in instances if each.state == "failed"]
        failed.sort(key=lambda each: each.uid not in was_listed)
        others = [each for each in instances if each.state != "failed"]
        if len(others) + MAX_FAILED_PODS > MAX_PODS:
            del others[MAX_PODS - MAX_FAILED_PODS :]
            problems.append(f"only {len(others):,} instances are read, and the selector matches more")
        instances = sorted(others + failed[:MAX_FAILED_PODS], key=lambda each: each.name)
        for problem in set(problems).difference(self._problems):
            log.warning("%s", problem)
        self._problems = problems
        if not (instances or problems) and self.instances is None:
            log.warning("no pod matches %s yet", self.description)
        if instances != self.instances:
            self.instances = instances


def _left_out(pod: Pod, error: InputError) -> str:
    return f"the pod {pod.metadata.name} is left out: {error}"


def _pods_of(watches: list[PodWatch]) -> list[Pod]:
    return [pod for watch in watches for pod in (watch.pods or {}).values()]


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
