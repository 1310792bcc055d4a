"""Reads what a router sees of whole requests.

Dynamo's front end is known by its series. Of any other router, the user names the histogram of TTFT.
"""

from typing import NamedTuple

from agents.collectors.histograms import histogram_from, histogram_names, merge_histograms
from agents.collectors.series import Scrape, plain_name
from twin.specs.sample import Histogram, WaitReason

DYNAMO_TTFT = "dynamo_frontend_time_to_first_token_seconds"
DYNAMO_TPOT = "dynamo_frontend_inter_token_latency_seconds"
DYNAMO_QUEUE = "dynamo_frontend_router_queue_pending_requests"
"""No worker has seen these requests. Dynamo's `queued_requests` also counts those that engines hold."""
DYNAMO_CLIENTS = "dynamo_frontend_disconnected_clients"
"""A front end serves this gauge from its start, and its histograms only after its first request."""
DYNAMO_FRONT_END_NAMES = frozenset(
    {DYNAMO_QUEUE, DYNAMO_CLIENTS, *histogram_names(DYNAMO_TTFT), *histogram_names(DYNAMO_TPOT)}
)


class RouterSample(NamedTuple):
    """Each field fills the field of `Sample` that has the same name."""

    ttft: Histogram | None = None
    tpot: Histogram | None = None
    queued: dict[WaitReason, float] | None = None


def router_names(histogram_name: str | None) -> frozenset[str]:
    """Return the names of the series that are read of a router."""
    if histogram_name:
        return DYNAMO_FRONT_END_NAMES | histogram_names(histogram_name)
    return DYNAMO_FRONT_END_NAMES


def is_dynamo_front_end(scrape: Scrape) -> bool:
    return not DYNAMO_FRONT_END_NAMES.isdisjoint(scrape.values)


class RouterReader:
    def __init__(self, histogram_name: str | None, interval_s: float) -> None:
        self._ttft_name = plain_name(histogram_name or DYNAMO_TTFT)
        self._interval_s = interval_s
        self._previous: Scrape | None = None

    def sample(self, scrape: Scrape) -> RouterSample:
        """Return the router's figures. Its latencies are unknown in the first scrape, and after a restart."""
        self._require_ttft(scrape)
        rates = scrape.rates_since(self._previous) if self._previous else None
        self._previous = scrape
        queues = [requests for _, requests in scrape.rows(DYNAMO_QUEUE)]
        return RouterSample(
            ttft=self._histogram(rates, self._ttft_name),
            tpot=self._histogram(rates, DYNAMO_TPOT),
            queued={"router": sum(queues)} if queues else None,
        )

    def _require_ttft(self, scrape: Scrape) -> None:
        if self._ttft_name != DYNAMO_TTFT:
            if not scrape.rows(f"{self._ttft_name}_bucket"):
                raise ValueError(f"the router has no histogram named {self._ttft_name}")
        elif not is_dynamo_front_end(scrape):
            raise ValueError("the router is not Dynamo's front end; name its histogram with --router-ttft")

    def _histogram(self, rates: Scrape | None, name: str) -> Histogram | None:
        if rates is None:
            return None
        return histogram_from(rates.rows(f"{name}_bucket"), rates.rows(f"{name}_sum"), self._interval_s)


def merge_router_samples(samples: list[RouterSample]) -> RouterSample:
    """Return the figures of a router's replicas together."""
    queues = [sample.queued["router"] for sample in samples if sample.queued]
    return RouterSample(
        ttft=merge_histograms([sample.ttft for sample in samples if sample.ttft]),
        tpot=merge_histograms([sample.tpot for sample in samples if sample.tpot]),
        queued={"router": sum(queues)} if queues else None,
    )
