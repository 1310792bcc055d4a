"""Checks that decode's reads reach prefill over vLLM's p2p tier. If they do not, vLLM silently recomputes."""

from dataclasses import dataclass

from agents.gateway.served import ServedRequest

MIN_REQUESTS = 10
MIN_TOKENS = 10_000
"""The tier is judged only once decode has been asked for this many tokens, in `MIN_REQUESTS` requests."""
MIN_RECEIVED_SHARE = 0.5
MAX_EXTRA_MISS_RATE = 0.3
"""Decode's reads may miss this much more often than prefill's before the tier is blamed."""
RETRY_AFTER_S = 600


@dataclass
class _PathCounts:
    requests: int = 0
    asked_tokens: int = 0
    checked_tokens: int = 0
    """An asked token is checked if its request's usage said how much was cached."""
    missed_tokens: int = 0

    @property
    def miss_rate(self) -> float:
        return self.missed_tokens / self.checked_tokens if self.checked_tokens else 0


class P2pMonitor:
    def __init__(self) -> None:
        self.failure: str | None = None
        """The failure says why the tier is taken not to deliver. It is None while the tier may be used."""
        self._failed_at = 0.0
        self._prefill_path = _PathCounts()
        self._decode_path = _PathCounts()
        self._received_tokens: float | None = None

    def add(self, served: ServedRequest) -> None:
        expected_tokens = served.prompt.seen_tokens
        if not expected_tokens or "prefill" not in served.reads:
            return
        path = self._decode_path if served.reads["decode"] else self._prefill_path
        path.requests += 1
        path.asked_tokens += expected_tokens
        if served.cached_tokens is not None:
            path.checked_tokens += expected_tokens
            path.missed_tokens += max(0, expected_tokens - served.cached_tokens)

    def add_received(self, tokens: float) -> None:
        """Count tokens that a prefill engine, by its own counter, has received from a peer."""
        self._received_tokens = (self._received_tokens or 0) + tokens

    def reset(self) -> bool:
        """Forget everything, and return whether `failure` changed."""
        had_failed = self.failure is not None
        self.failure = None
        self._reset_counts()
        return had_failed

    def review(self, now: float) -> bool:
        """Judge the tier, or let a failed one be retried when due. Return whether `failure` changed."""
        if self.failure:
            if now < self._failed_at + RETRY_AFTER_S:
                return False
            return self.reset()
        if self._decode_path.requests < MIN_REQUESTS or self._decode_path.asked_tokens < MIN_TOKENS:
            return False
        self.failure = self._find_failure()
        self._failed_at = now
        self._reset_counts()
        return self.failure is not None

    def _find_failure(self) -> str | None:
        decode = self._decode_path
        received = self._received_tokens
        if (received or 0) >= MIN_RECEIVED_SHARE * decode.asked_tokens:
            return None
        # The counter is also low when prefill had the KV itself, or the store has lost it for both paths.
        if decode.checked_tokens and decode.miss_rate < self._prefill_path.miss_rate + MAX_EXTRA_MISS_RATE:
            return None
        counted = "no counter" if received is None else f"{received:,.0f}"
        return f"decode was asked for {decode.asked_tokens:,} tokens, and prefill shows {counted} from a peer"

    def _reset_counts(self) -> None:
        self._prefill_path = _PathCounts()
        self._decode_path = _PathCounts()
        self._received_tokens = None
