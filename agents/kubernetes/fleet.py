"""A fleet is the instances that one selector's pods make up, kept current by threads of its own."""

import logging
import time
from threading import Event, Thread

from agents.kubernetes.api import PodApi
from agents.kubernetes.inspection import RETRY_S, Inspector
from agents.kubernetes.instances import LWS_WORKERS, PodOptions, groups_of
from agents.kubernetes.pod import Pod
from agents.kubernetes.reading import FleetReader
from agents.kubernetes.watch import PodWatch
from twin.errors import InputError
from twin.schema import MAX_DETAIL_CHARACTERS
from twin.specs.pods import MAX_PROBLEMS, Declared, PodInstance, PodReport

log = logging.getLogger(__name__)
REPEAT_REPORT_S = 5
MIN_REFRESH_S = 0.05
"""The changes that come within this time are read together."""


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
        self._changed = Event()
        self._reader = FleetReader(options, Inspector(self._changed.set))
        self._selected = [PodWatch(api, each, options.selector, self._changed.set) for each in namespaces]
        self._workers = [PodWatch(api, each, LWS_WORKERS, self._changed.set) for each in namespaces]
        self._problems: list[str] = []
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
        problems = [problem[:MAX_DETAIL_CHARACTERS] for problem in self._problems[:MAX_PROBLEMS]]
        return PodReport(scope=scope, instances=instances, problems=problems, declared=self._declared)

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
            is_read = self._try_to_refresh()
            time.sleep(MIN_REFRESH_S)
            self._changed.wait(None if is_read and not self._reader.awaits_answers else RETRY_S)

    def _try_to_refresh(self) -> bool:
        try:
            self._refresh()
        except Exception as error:  # The fleet would otherwise stand still, and nobody would know.
            problems = [f"the pods cannot be read: {error}"]
            if problems != self._problems:
                log.exception("the pods cannot be read")
            self._problems = problems
            return False
        return True

    def _refresh(self) -> None:
        if any(watch.pods is None for watch in self._watches):
            return
        groups = groups_of(_pods_of(self._selected), _pods_of(self._workers))
        reading = self._reader.read(groups, is_first=self.instances is None)
        if reading is None:
            return
        problems = [f"the pod {name} is left out: {why}" for name, why in reading.left_out.items()]
        problems += reading.problems
        for problem in set(problems).difference(self._problems):
            log.warning("%s", problem)
        if not groups and self.instances is None:
            log.warning("no pod matches %s yet", self.description)
        self._problems = problems
        if reading.instances != self.instances:
            self.instances = reading.instances


def _pods_of(watches: list[PodWatch]) -> list[Pod]:
    return [pod for watch in watches for pod in (watch.pods or {}).values()]
