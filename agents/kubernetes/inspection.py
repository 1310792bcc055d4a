"""Asks each ready engine once for what it knows better than its pod: its ranks, connector and KV space."""

import time
from collections.abc import Callable, Collection
from concurrent.futures import Future, ThreadPoolExecutor
from http import HTTPStatus
from typing import NamedTuple

from agents.collectors.dialects import DIALECTS, NAMES
from agents.collectors.engine import EngineReader, engine_prefix
from agents.collectors.http import scrape
from twin.io.http import StatusError
from twin.specs.topology import Engine

MAX_AT_ONCE = 16
RETRY_S = 1


class EngineFacts(NamedTuple):
    """An engine that serves no metrics leaves every fact None."""

    engine: Engine | None = None
    ranks: int | None = None
    has_connector: bool | None = None
    kv_cache_tokens: int | None = None
    model: str | None = None
    """The engine serves its model under this name."""


class Address(NamedTuple):
    """A new pod may be given an old one's URL, so the pod's uid is a part of its engine's address."""

    uid: str
    url: str


class _Attempt(NamedTuple):
    started_at: float
    outcome: Future[EngineFacts]


class Inspector:
    def __init__(self, on_answer: Callable[[], None]) -> None:
        self._on_answer = on_answer
        self._threads = ThreadPoolExecutor(MAX_AT_ONCE, thread_name_prefix="inspect")
        self._attempts: dict[Address, _Attempt] = {}
        self._failures: dict[Address, str] = {}

    def inspect(self, addresses: Collection[Address]) -> None:
        """Ask the engines that are new, or that failed to answer a while ago. Forget all but these."""
        for address in addresses:
            if self._is_due(address):
                outcome = self._threads.submit(_facts_at, address.url)
                self._attempts[address] = _Attempt(time.monotonic(), outcome)
                outcome.add_done_callback(lambda _: self._on_answer())
        self._attempts = {address: self._attempts[address] for address in addresses}
        self._failures = {
            address: self._failures[address] for address in addresses if address in self._failures
        }

    def facts(self, address: Address) -> EngineFacts | None:
        """Return the facts, or None if the engine has not answered yet."""
        attempt = self._attempts.get(address)
        if attempt is None or not attempt.outcome.done() or attempt.outcome.exception():
            return None
        return attempt.outcome.result()

    def failure(self, address: Address) -> str | None:
        """Return why an engine that has not answered failed to, or None during the first attempt."""
        return self._failures.get(address)

    def _is_due(self, address: Address) -> bool:
        attempt = self._attempts.get(address)
        if attempt is None:
            return True
        error = attempt.outcome.exception() if attempt.outcome.done() else None
        if error is None:
            return False
        self._failures[address] = str(error)
        return time.monotonic() >= attempt.started_at + RETRY_S


def _facts_at(url: str) -> EngineFacts:
    try:
        series = scrape(url, NAMES)
    except StatusError as error:
        if error.status >= HTTPStatus.INTERNAL_SERVER_ERROR:
            raise
        return EngineFacts()  # SGLang has no /metrics unless it is asked to.
    prefix = engine_prefix(series)
    if prefix not in ("vllm", "sglang"):
        return EngineFacts()
    ranks = EngineReader(interval_s=1).read(series)
    capacities = [rank.kv_capacity_tokens for rank in ranks if rank.kv_capacity_tokens]
    rows = series.rows(f"{prefix}_{DIALECTS[prefix].running}")
    facts = EngineFacts(
        kv_cache_tokens=min(capacities, default=None),
        model=next((labels.get("model_name") for labels, _ in rows), None),
    )
    if prefix == "sglang":  # Each of its ranks appears only once it has served, so they cannot be counted.
        return facts._replace(engine="sglang")
    return facts._replace(
        engine="vllm", ranks=len(ranks), has_connector=any(rank.connector for rank in ranks)
    )
