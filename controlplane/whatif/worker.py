"""Claims runs and plays them. If a worker dies its run is claimed again; only the last claim finishes it."""

import logging
import time
from contextlib import ExitStack, suppress
from importlib.metadata import version
from threading import Event, Lock, Thread
from typing import Any

from django.db import Error, connection
from django.db.models import F, Q, QuerySet

from controlplane.whatif import uploads
from controlplane.whatif.models import Run
from twin.analysis.planner.search import plan
from twin.analysis.whatif import run_point
from twin.errors import InputError
from twin.specs.scenario import Scenario
from twin.specs.sizing import PlannerInput

log = logging.getLogger(__name__)
LEASE_S, RENEW_S = 15, 0.5
MOST_ATTEMPTS = 3
_playing = Lock()
"""Python runs one at a time, so a second would only keep it from an idle worker."""
stopping = Event()


class Revoked(Exception):
    """The run was cancelled, or given to another worker, or this one is stopping."""


def work() -> None:
    if _playing.acquire(blocking=False):
        try:
            while not stopping.is_set() and (run := claim()):
                Lease(run).play()
        finally:
            _playing.release()


def claim() -> Run | None:
    """The lowest number first, so that a short simulation does not wait for the whole of a long one."""
    lapsed = Q(state="running", lease_until__lt=time.time())
    free = Run.objects.filter(Q(state="queued") | lapsed)
    for pk, attempt in free.order_by("number", "pk").values_list("pk", "attempt")[:20]:
        row = free.filter(pk=pk, attempt=attempt)
        if attempt >= MOST_ATTEMPTS:
            row.update(state="failed", error=f"its worker died {attempt} times, perhaps for want of memory")
        elif row.update(state="running", attempt=attempt + 1, lease_until=time.time() + LEASE_S, progress=0):
            return Run.objects.select_related("simulation").filter(pk=pk, attempt=attempt + 1).first()
    return None


class Lease:
    def __init__(self, run: Run) -> None:
        self._run, self._progress = run, 0.0
        self._over, self._revoked = Event(), Event()

    @property
    def _row(self) -> QuerySet[Run]:
        return Run.objects.filter(pk=self._run.pk, attempt=self._run.attempt, state="running")

    def play(self) -> None:
        renewal = Thread(target=self._renew, daemon=True)
        renewal.start()
        ending: dict[str, Any] = {"progress": 1, "version": version("twinpath")}
        try:
            ending |= {"state": "done", "outcome": self._outcome()}
        except Revoked:
            ending = {"state": "queued", "attempt": F("attempt") - 1, "progress": 0}
        except InputError as error:
            ending |= {"state": "failed", "error": str(error)}
        except Error:
            raise  # the database is away; the lease lapses
        except Exception as error:
            log.exception("%s of %s failed", self._run, self._run.simulation)
            ending |= {
                "state": "failed",
                "error": f"Twinpath failed ({type(error).__name__}); see the worker's log",
            }
        finally:
            self._over.set()
            renewal.join()
        self._row.update(**ending)

    def _outcome(self) -> str:
        simulation, scenario = self._run.simulation, Scenario.model_validate(self._run.scenario)
        with ExitStack() as stack:
            if simulation.trace:
                path = str(stack.enter_context(uploads.on_disk(simulation.trace)))
                scenario = scenario.model_copy(
                    update={"workload": scenario.workload.model_copy(update={"trace": path})}
                )
            if simulation.kind == "plan":
                return plan(
                    PlannerInput.model_validate(simulation.input | {"scenario": scenario}), self._tell
                ).model_dump_json()
            return run_point(scenario, simulation.input["find_capacity"], self._tell).model_dump_json()

    def _tell(self, progress: float) -> None:
        self._progress = progress
        if self._revoked.is_set() or stopping.is_set():
            raise Revoked

    def _renew(self) -> None:
        while not self._over.wait(RENEW_S):
            try:
                if not self._row.update(lease_until=time.time() + LEASE_S, progress=self._progress):
                    self._revoked.set()
            except Error:
                connection.close()
        with suppress(Error):
            connection.close()
