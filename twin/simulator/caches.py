"""Prefix caches of a finite size: in HBM, in DRAM, or the shared store itself."""

from collections import OrderedDict
from collections.abc import Hashable

from twin.simulator.request import Request


class PrefixCache:
    """The least recently used entry is evicted: a block where a trace has block ids, else a trajectory."""

    def __init__(self, capacity_bytes: float, token_bytes: int) -> None:
        self._capacity_bytes = capacity_bytes
        self._token_bytes = token_bytes
        self._used_bytes = 0
        self._entry_tokens = OrderedDict[Hashable, int]()

    def held_tokens(self, request: Request) -> int:
        """Return how many tokens at the start of the request's prompt are here."""
        held = 0
        for key in request.prefix:
            tokens = self._entry_tokens.get(key)
            if tokens is None:
                break
            held += tokens
        return min(held, request.input_tokens)

    def add(self, request: Request, tokens: int) -> None:
        """Cache the request's prefix. Its last block goes in first, so that it is evicted from its end."""
        entries = self._entry_tokens
        entry_tokens = request.agent.block_tokens or tokens
        added_tokens = 0
        for key in reversed(request.prefix):
            added_tokens += entry_tokens - entries.pop(key, 0)
            entries[key] = entry_tokens
        self._used_bytes += added_tokens * self._token_bytes
        self.shrink_to(self._capacity_bytes)

    def shrink_to(self, size_bytes: float) -> None:
        while self._used_bytes > size_bytes:
            _, tokens = self._entry_tokens.popitem(last=False)
            self._used_bytes -= tokens * self._token_bytes

    def clear(self) -> None:
        self.shrink_to(0)
