"""One try at a request, on one pair of engines."""

import time
from dataclasses import dataclass, field
from uuid import uuid4

from aiohttp import ClientSession

from agents.gateway.bodies import Json
from agents.gateway.prefixes import Prompt
from agents.gateway.retained import RetainedTurn
from agents.gateway.serving_cluster import Pair, ServingCluster
from agents.gateway.usage import TokenUsage
from twin.scheduling.engine_map import MappedEngine


@dataclass(slots=True)
class Attempt:
    """An attempt holds all that a protocol needs to send a request, and the progress that it reports."""

    session: ClientSession
    cluster: ServingCluster
    pair: Pair
    path: str
    body: Json
    headers: dict[str, str]
    prompt: Prompt
    earlier_turn: RetainedTurn | None
    """The earlier turn is the conversation's last, if a decode engine retains its KV."""
    id: str = field(default_factory=lambda: uuid4().hex)
    placed_at: float = field(default_factory=time.monotonic)
    read_ended_at: float | None = None
    """The end of a read is known only with the DualPath connector."""
    prefilled_at: float | None = None
    prefill_usage: TokenUsage = field(default_factory=TokenUsage)
    """Cache hits are taken from prefill, because decode counts all that prefill sent it as cached."""
    handed_over: bool = True
    """Prefill said where decode can fetch the KV. If it did not, decode recomputes the prompt."""

    @property
    def prefill(self) -> MappedEngine:
        return self.pair.engines["prefill"]

    @property
    def decode(self) -> MappedEngine:
        return self.pair.engines["decode"]

    def read_ended(self) -> None:
        self.read_ended_at = time.monotonic()
        self.cluster.read_done(self.pair)

    def prefilled(self, usage: TokenUsage, handed_over: bool = True) -> None:
        self.prefilled_at = time.monotonic()
        self.prefill_usage = usage
        self.handed_over = handed_over
        self.cluster.prefilled(self.pair)
