"""Reports a fleet from Prometheus step by step, or diagnoses it once."""

import asyncio
import logging
from typing import TYPE_CHECKING

from agents.clock import steady_time
from agents.prometheus.client import PrometheusClient, PrometheusUnavailable
from agents.prometheus.fleet import FleetReader
from agents.prometheus.history import HistoryReader
from agents.prometheus.target import SourceConfig
from twin.errors import InputError
from twin.specs.messages import MAX_BATCH
from twin.specs.sample import Sample
from twin.telemetry.cluster_state import ClusterState, Status
from twin.telemetry.reported_state import USUAL_HIT_RATE_WINDOW_S

if TYPE_CHECKING:
    from agents.link.uplink import Uplink

log = logging.getLogger(__name__)
LIVE_BOOT_ID = "prometheus-live"
"""Live samples run ahead of history's, so they are numbered apart."""
MAX_CLOCK_DRIFT_S = 2
MIN_POLL_S = 0.2
MAX_UNSENT = 2 * MAX_BATCH
"""While the control plane is away, no more samples than this are kept. History is read again later."""
ONCE_SPAN_S = 60
LOOK_BACK_STEP_S = 600


class PrometheusSource:
    """Reports each step twice: at once for the live view, and for history when all its scrapes have come.

    After an outage of either end, history goes on where it stopped. It needs no spool on disk, because
    Prometheus keeps the past.
    """

    def __init__(
        self, prometheus: PrometheusClient, config: SourceConfig, name: str, step_s: int, backfill_s: int
    ) -> None:
        self._prometheus = prometheus
        self._fleet = FleetReader(prometheus, config, name, step_s)
        self._history = HistoryReader(prometheus, config, name, step_s)
        self._step_s = step_s
        self._backfill_s = backfill_s
        self._live_at = 0
        self._complete_until = 0
        """Prometheus has every scrape that the steps up to this time need."""
        self._history_until = 0
        self._clock_offset_s = 0.0
        """Prometheus's clock is this far ahead of this host's."""
        self._has_warned = False

    async def run(self, uplink: "Uplink") -> None:
        while True:
            try:
                wait_s = await self._report_due_steps(uplink)
            except PrometheusUnavailable as error:
                self._warn_once(f"{error}; trying again")
                wait_s = self._step_s
            await asyncio.sleep(wait_s)

    async def _report_due_steps(self, uplink: "Uplink") -> float:
        """Report the live sample and some of history, and return the seconds until more is due."""
        now = await asyncio.to_thread(self._prometheus.now)
        asked_at = steady_time()
        if abs(now - asked_at - self._clock_offset_s) > MAX_CLOCK_DRIFT_S:
            self._clock_offset_s = now - asked_at
        live = await asyncio.to_thread(self.read_live, now)
        if live and uplink.unsent < MAX_UNSENT:
            self._report(uplink, live)
        # A large fleet's backfill must not keep the next live sample back until the source seems stale.
        deadline = steady_time() + self._step_s / 2
        while self.is_behind and uplink.unsent < MAX_BATCH:
            if sample := await asyncio.to_thread(self.read_history, now):
                self._report(uplink, sample)
            if steady_time() > deadline:
                return 0
        if self.is_behind:
            return MIN_POLL_S
        return max(MIN_POLL_S, self._live_at + self._step_s - now - (steady_time() - asked_at))

    def _report(self, uplink: "Uplink", sample: Sample) -> None:
        uplink.report(sample.model_copy(update={"taken_at": sample.taken_at - self._clock_offset_s}))

    def read_live(self, now: float) -> Sample | None:
        """Return the live sample, if a step has ended since the last. `now` is by Prometheus's clock."""
        at = self._step_before(now)
        if at <= self._live_at:
            return None
        sample = self._fleet.sample(at)
        self._live_at = at
        # History stays behind the live view, so that the newest sample by time is always a live one.
        self._complete_until = self._step_before(min(at - 1, self._fleet.presence.complete_until(at)))
        if not self._history_until:
            self._history_until = min(self._complete_until, self._step_before(at - self._backfill_s))
        if self._fleet.presence.has_stalled(at):
            self._warn_once(f"{self._prometheus.url} has had no new scrape of any target for minutes")
            return None
        if not (sample.nodes or sample.instances or sample.departed_nodes):
            self._warn_once("no series of an engine, node_exporter or dcgm-exporter matches the selectors")
            return None
        self._has_warned = False
        return sample.model_copy(update={"boot_id": LIVE_BOOT_ID, "only_for": "live"})

    @property
    def is_behind(self) -> bool:
        """Steps of history are complete, and have yet to be read."""
        return self._history_until < self._complete_until

    def read_history(self, now: float) -> Sample | None:
        """Return the sample of history's next step, or None if no target was scraped around it."""
        at = self._history_until + self._step_s
        sample = self._history.sample(at, self._complete_until, now)
        self._history_until = at
        if not (sample.nodes or sample.instances or sample.ttft):
            return None
        return sample.model_copy(update={"only_for": "history"})

    def _step_before(self, at: float) -> int:
        """Return the end of the last step that ends by `at`."""
        return int(at) // self._step_s * self._step_s

    def _warn_once(self, message: str) -> None:
        if not self._has_warned:
            log.warning("%s", message)
        self._has_warned = True


def diagnose_once(prometheus: PrometheusClient, config: SourceConfig, name: str) -> Status:
    """Return the fleet's status over the last minute or so. A few earlier samples give the usual hit rate."""
    now = int(prometheus.now())
    state = ClusterState()
    for ago_s in range(USUAL_HIT_RATE_WINDOW_S, -1, -LOOK_BACK_STEP_S):
        fleet = FleetReader(prometheus, config, name, ONCE_SPAN_S)
        sample = fleet.sample(now - ago_s)
        # What has left the fleet since an earlier sample must not be reported as stale.
        state.nodes = {}
        state.instances = {}
        state.add(name, sample, sample.taken_at)
    if fleet.presence.has_stalled(now) or not (sample.nodes or sample.instances):
        selectors = " or ".join(f"{{{matchers}}}" for _, matchers in config.selectors)
        raise InputError(
            f"{prometheus.url} has no recent series of an engine, node_exporter or dcgm-exporter that "
            f"matches {selectors}; say which labels mark each pool with --prefill and --decode, "
            "or with --colocated if every engine does both"
        )
    return state.status(now)
