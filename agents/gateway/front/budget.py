"""Bounds the bytes of requests and answers that the gateway holds at once."""

from agents.gateway.bodies import MAX_BODY_BYTES
from agents.gateway.errors import Rejection

LARGE_BODY_BYTES = 4 * 2**20
LARGE_BODIES_SHARE = 3 / 4
"""Large bodies may fill only this share of the budget, so that a few cannot shut out every other client."""


class ByteBudget:
    def __init__(self, most_bytes: int) -> None:
        self.most_bytes = most_bytes
        self.held_bytes = 0
        self._most_with_large_bodies = int(LARGE_BODIES_SHARE * most_bytes)
        self._largest_body_bytes = min(MAX_BODY_BYTES, self._most_with_large_bodies)

    def require_room(self, body_bytes: int, already_held_bytes: int) -> None:
        """Raise a Rejection unless the budget has room for the rest of a body of that size."""
        if body_bytes > self._largest_body_bytes:
            raise Rejection(413, f"the body is over the limit of {self._largest_body_bytes / 2**20:g} MiB")
        most_bytes = self._most_with_large_bodies if body_bytes > LARGE_BODY_BYTES else self.most_bytes
        if self.held_bytes + body_bytes - already_held_bytes > most_bytes:
            budget = f"{self.most_bytes / 2**20:g} MiB"
            raise Rejection(429, f"the gateway's budget of {budget} for requests has no room for this one")
