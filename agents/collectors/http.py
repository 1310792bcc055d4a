"""Fetching from exporters and from Prometheus: directly, and within limits of time and size."""

import re
import time
from collections.abc import Collection
from urllib.parse import urlsplit
from urllib.request import ProxyHandler, Request, build_opener

from agents.collectors.series import Scrape, parse
from agents.collectors.timed import LIMIT_S
from twin.errors import InputError

MAX_METRICS_BYTES = 16 * 2**20
_opener = build_opener(ProxyHandler({}))


def web_address(url: str) -> str:
    if not re.fullmatch(r"https?://([\w.-]+|\[[\da-fA-F:.]+\])(:\d{1,5})?(/[!-~]*)?", url):
        raise InputError(f"{url!r:.100} is not an address such as http://127.0.0.1:8000")
    return url


def fetch(request: str | Request, timeout_s: float, max_bytes: int) -> bytes:
    with _opener.open(request, timeout=timeout_s) as response:
        body: bytes = response.read(max_bytes + 1)
        if len(body) > max_bytes:
            raise OSError(f"the answer is over {max_bytes // 2**20} MiB")
        if response.length:
            raise OSError("the answer was cut short")
    return body


def scrape(url: str, names: Collection[str]) -> Scrape:
    """An address without a path stands for its /metrics."""
    url = url if urlsplit(url).path.strip("/") else url.rstrip("/") + "/metrics"
    text = fetch(url, LIMIT_S, MAX_METRICS_BYTES).decode(errors="replace")
    return Scrape(time.monotonic(), parse(text, names))
