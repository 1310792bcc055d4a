"""A worker claims runs and executes them.

A claim is a lease, which a thread renews. If the worker dies, the lease lapses and another worker claims the
run. Each claim increases the run's attempt number, and only the latest attempt may store a result.
"""

import logging
import time
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from importlib.metadata import version
from threading import Event, Lock, Thread

import orjson
from django.db import Error as DjangoDatabaseError
from django.db import connection
from django.db.models import F, Q, QuerySet
from django.utils import timezone

from controlplane.outages.causes import outage_of
from controlplane.whatif import uploads
from controlplane.whatif.models import Run
from twin.analysis import questions
from twin.analysis.run_size import with_trace_at
from twin.analysis.whatif import RunOutcome, run_point
from twin.errors import InputError
from twin.schema import Spec
from twin.specs.scenario import Scenario

log = logging.getLogger(__name__)

LEASE_S = 15
RENEW_INTERVAL_S = 0.5
MAX_ATTEMPTS = 3
MAX_CLAIM_TRIES = 20
"""Other workers may win the first few free runs, so a worker tries this many before it gives up."""

_working = Lock()
"""A process executes one run at a time. Under the GIL, a second would only be kept from an idle worker."""
stopping = Event()
"""The process sets this event when it is shutting down."""


class LeaseRevoked(Exception):
    """The run was cancelled or given to another worker, or this worker is stopping."""


def work() -> None:
    """Execute runs until none is free, unless another thread of this process is already doing so."""
    if not _working.acquire(blocking=False):
        return
    try:
        while not stopping.is_set():
            run = claim()
            if run is None:
                return
            Lease(run).execute()
    finally:
        _working.release()


def claim() -> Run | None:
    """Take a lease on a run that is queued or whose lease has lapsed, or return None if there is none.

    The lowest run number goes first, so that a short simulation does not wait for the whole of a long one.
    """
    lapsed = Q(state="running", lease_until__lt=time.time())
    free = Run.objects.filter(Q(state="queued") | lapsed)
    for pk, attempt in free.order_by("number", "pk").values_list("pk", "attempt")[:MAX_CLAIM_TRIES]:
        # Of several workers that update this row at once, only the first still matches it.
        if_still_free = free.filter(pk=pk, attempt=attempt)
        if attempt >= MAX_ATTEMPTS:
            error = f"the run's worker died {attempt} times, perhaps because it ran out of memory"
            if_still_free.update(state="failed", error=error)
            continue
        claimed = if_still_free.update(
            state="running",
            attempt=attempt + 1,
            lease_until=time.time() + LEASE_S,
            started_at=timezone.now(),
            progress=0,
        )
        if claimed:
            return Run.objects.select_related("simulation").filter(pk=pk, attempt=attempt + 1).first()
    return None


def _cause_of(error: Exception) -> str:
    if outage := outage_of(error):
        return outage.value
    return f"Twinpath hit an internal error ({type(error).__name__}); see the worker's log"


def _in_json(text: str) -> str:
    """Return the text as it is written between the quotes of a JSON string."""
    return orjson.dumps(text).decode()[1:-1]


class Lease:
    """One worker's hold on a run that it has claimed."""

    def __init__(self, run: Run) -> None:
        self._run = run
        self._progress = 0.0
        self._trace_copy = ""
        """The run's uploaded trace was read from this temporary path."""
        self._revoked = Event()

    def execute(self) -> None:
        """Simulate the run and store how it ended, unless the lease has been lost by then."""
        try:
            with self._renewing():
                outcome = self._simulate()
        except LeaseRevoked:
            # This matches a row only if the worker is stopping, which must not use up an attempt.
            self._row_if_held().update(state="queued", attempt=F("attempt") - 1, progress=0)
        except InputError as error:
            self._finish(state="failed", error=str(error))
        except DjangoDatabaseError:
            raise  # Nothing can be stored, so the lease lapses and the run is claimed again.
        except Exception as error:
            log.exception("%s of %s failed", self._run, self._run.simulation)
            self._finish(state="failed", error=_cause_of(error))
        else:
            refused = isinstance(outcome, RunOutcome) and outcome.refused is not None
            self._finish(state="done", outcome=self._as_json(outcome), refused=refused)

    def _row_if_held(self) -> QuerySet[Run]:
        """Return a query that matches the run only while this lease still holds it."""
        return Run.objects.filter(pk=self._run.pk, attempt=self._run.attempt, state="running")

    def _finish(self, **fields: str | bool) -> None:
        self._row_if_held().update(progress=1, version=version("twinpath"), **fields)

    def _as_json(self, outcome: Spec) -> str:
        """Return the outcome as it is stored. Its scenarios and messages name the upload, not the copy."""
        text = outcome.model_dump_json()
        trace = self._run.simulation.trace
        return text.replace(_in_json(self._trace_copy), _in_json(trace.name)) if trace else text

    def _simulate(self) -> RunOutcome | questions.Answer:
        simulation = self._run.simulation
        with self._scenario() as scenario:
            if simulation.kind == "study":
                return run_point(scenario, simulation.input["find_capacity"], self._report_progress)
            question = questions.INPUTS[simulation.kind].model_validate(
                simulation.input | {"scenario": scenario}
            )
            return questions.answer(question, self._report_progress)

    @contextmanager
    def _scenario(self) -> Iterator[Scenario]:
        """Yield the run's scenario. Its uploaded trace, if it has one, is a file for the time being."""
        scenario = Scenario.model_validate(self._run.scenario)
        trace = self._run.simulation.trace
        if trace is None:
            if scenario.workload.traces:
                raise InputError("the run names a trace, but none was uploaded for it")
            yield scenario
            return
        with uploads.temporary_file(trace) as path:
            self._trace_copy = str(path)
            yield with_trace_at(scenario, self._trace_copy)

    def _report_progress(self, progress: float) -> None:
        """The simulator calls this often, so it is also where a revoked run is stopped."""
        self._progress = progress
        if self._revoked.is_set() or stopping.is_set():
            raise LeaseRevoked

    @contextmanager
    def _renewing(self) -> Iterator[None]:
        ended = Event()
        renewal = Thread(target=self._renew_until, args=[ended], daemon=True)
        renewal.start()
        try:
            yield
        finally:
            ended.set()
            renewal.join()

    def _renew_until(self, ended: Event) -> None:
        while not ended.wait(RENEW_INTERVAL_S):
            try:
                held = self._row_if_held().update(lease_until=time.time() + LEASE_S, progress=self._progress)
            except DjangoDatabaseError:
                connection.close()  # The next renewal opens a new connection.
                continue
            if not held:
                self._revoked.set()
        with suppress(DjangoDatabaseError):
            connection.close()
