"""What `twinpath-agent prometheus` does with a fleet: report it step by step, or diagnose it once."""

import asyncio
import logging
from typing import TYPE_CHECKING

from agents.clock import steady_time
from agents.prometheus.client import Prometheus, Unavailable
from agents.prometheus.fleet import Fleet
from agents.prometheus.target import HELD_FOR_S, Mapping
from twin.errors import InputError
from twin.specs.messages import MAX_BATCH
from twin.telemetry.cluster_state import USUAL_S, ClusterState, Status

if TYPE_CHECKING:
    from agents.link.uplink import Uplink

log = logging.getLogger(__name__)
SETTLED_AFTER_S = 10
"""A scrape is stored under the time at which it began, and by default may take this long."""
_LOOK_BACK_STEP_S = 600


async def report(
    prometheus: Prometheus, fleet: Fleet, uplink: "Uplink", step_s: int, backfill_s: int
) -> None:
    """Prometheus is the spool: after an outage of either end, this goes on from the step where it stopped."""
    due, ahead_s, away = 0, 0.0, False
    while True:
        try:
            now = await asyncio.to_thread(prometheus.now)
            if abs(now - steady_time() - ahead_s) > 2:
                ahead_s = now - steady_time()
            settled = now - min(step_s, SETTLED_AFTER_S)
            due = due or int(settled - backfill_s) // step_s * step_s
            while due <= settled and uplink.unsent < MAX_BATCH:
                sample = await asyncio.to_thread(fleet.sample, due)
                if sample.nodes or sample.instances:
                    uplink.report(sample.model_copy(update={"taken_at": due - ahead_s}))
                elif due + step_s > settled and not away:
                    log.warning(
                        "no series of an engine, node_exporter or dcgm-exporter matches the selectors"
                    )
                due, away = due + step_s, not (sample.nodes or sample.instances) and due + step_s > settled
            await asyncio.sleep(max(0.2, due - settled))
        except Unavailable as error:
            if not away:
                log.warning("%s; trying again", error)
            away = True
            await asyncio.sleep(step_s)


def diagnose_once(prometheus: Prometheus, mapping: Mapping, name: str) -> Status:
    """From the last minute or so. A few earlier looks give the hit rate that is usual."""
    now, watch = int(prometheus.now()), ClusterState()
    for ago_s in range(USUAL_S, -1, -_LOOK_BACK_STEP_S):
        sample = Fleet(prometheus, mapping, name, HELD_FOR_S).sample(now - ago_s)
        watch.nodes, watch.instances = {}, {}
        watch.add(name, sample, sample.taken_at)
    if not (sample.nodes or sample.instances):
        selectors = " or ".join(f"{{{selector}}}" for _, selector in mapping.selectors)
        raise InputError(
            f"{prometheus.url} has no recent series of an engine, node_exporter or dcgm-exporter that "
            f"matches {selectors}; say which labels mark each side with --prefill and --decode"
        )
    return watch.status(now)
