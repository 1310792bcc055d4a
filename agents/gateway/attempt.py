"""One try at a request, on one pair of engines."""

import time
from dataclasses import dataclass, field
from uuid import uuid4

from aiohttp import ClientSession

from agents.gateway.bodies import Json
from agents.gateway.legs import Usage
from agents.gateway.serving_cluster import Pair, ServingCluster


@dataclass(slots=True)
class Attempt:
    session: ClientSession
    pool: ServingCluster
    pair: Pair
    path: str
    body: Json
    headers: dict[str, str]
    id: str = field(default_factory=lambda: uuid4().hex)
    placed_at: float = field(default_factory=time.monotonic)
    read_ended_at: float | None = None
    """Only a connector says when."""
    prefilled_at: float | None = None
    usage: Usage = field(default_factory=Usage)
    """Prefill's, since decode counts whatever prefill sent it as cached."""
    handed_over: bool = True

    def read_ended(self) -> None:
        self.read_ended_at = time.monotonic()
        self.pool.read_done(self.pair)

    def prefilled(self, usage: Usage, handed_over: bool = True) -> None:
        self.prefilled_at = time.monotonic()
        self.usage = usage
        self.handed_over = handed_over
        self.pool.prefilled(self.pair)
