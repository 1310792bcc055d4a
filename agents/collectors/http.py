"""Scrapes an exporter's metrics. Exporters are inside the cluster, so no proxy is used."""

import time
from collections.abc import Collection
from urllib.parse import urlsplit

from agents.collectors.collector import TIMEOUT_S
from agents.collectors.series import Scrape, parse
from twin.io.http import HttpClient
from twin.units import MIB

MAX_METRICS_BYTES = 16 * MIB
_http = HttpClient(TIMEOUT_S, MAX_METRICS_BYTES)


def scrape(url: str, names: Collection[str]) -> Scrape:
    """Return the series that have these names. An address without a path stands for its /metrics."""
    if not urlsplit(url).path.strip("/"):
        url = url.rstrip("/") + "/metrics"
    text = _http.fetch("GET", url).decode(errors="replace")
    return Scrape(time.monotonic(), parse(text, names))
