"""Whether decode's reads reach prefill by vLLM's p2p tier. If not, vLLM recomputes and says nothing."""

from dataclasses import dataclass

from agents.gateway.records import Served

FEWEST_REQUESTS, FEWEST_TOKENS = 10, 10_000
REST_S = 600


@dataclass
class _Path:
    requests: int = 0
    asked_tokens: int = 0
    checked_tokens: int = 0
    """Of those, in requests whose usage said how much was cached."""
    missed_tokens: int = 0


class Delivery:
    def __init__(self) -> None:
        self.failure: str | None = None
        self._failed_at = 0.0
        self._start_afresh()

    def _start_afresh(self) -> None:
        self._paths = {"prefill": _Path(), "decode": _Path()}
        self._received_tokens: float | None = None

    def add(self, served: Served) -> None:
        if expected := served.prompt.seen_tokens:
            path = self._paths["decode" if served.reads["decode"] else "prefill"]
            path.requests, path.asked_tokens = path.requests + 1, path.asked_tokens + expected
            if served.cached_tokens is not None:
                path.checked_tokens += expected
                path.missed_tokens += max(0, expected - served.cached_tokens)

    def received(self, tokens: float) -> None:
        """From a peer, by a prefill engine's own counter."""
        self._received_tokens = (self._received_tokens or 0) + tokens

    def reset(self) -> bool:
        """Forget everything, for engines that do not use the p2p tier. Return whether `failure` changed."""
        had_failed = self.failure is not None
        self.failure = None
        self._start_afresh()
        return had_failed

    def review(self, now: float) -> bool:
        """Returns whether `failure` has changed. After a rest the path gets another try."""
        if self.failure:
            if now < self._failed_at + REST_S:
                return False
            self.failure = None
            self._start_afresh()
            return True
        prefill, decode, received = self._paths["prefill"], self._paths["decode"], self._received_tokens
        if decode.requests < FEWEST_REQUESTS or decode.asked_tokens < FEWEST_TOKENS:
            return False
        self._start_afresh()
        if (received or 0) >= decode.asked_tokens / 2:
            return False
        # The counter is also low when prefill had the KV itself, or the store has lost it for both paths.
        missed, usual = (each.missed_tokens / (each.checked_tokens or 1) for each in (decode, prefill))
        if decode.checked_tokens and missed < usual + 0.3:
            return False
        counted = "no counter" if received is None else f"{received:,.0f}"
        self.failure = (
            f"decode was asked for {decode.asked_tokens:,} tokens, and prefill shows {counted} from a peer"
        )
        self._failed_at = now
        return True
