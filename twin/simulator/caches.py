"""A prefix cache of a finite size: in HBM, in DRAM, or the shared store itself."""

from collections import OrderedDict
from collections.abc import Hashable, Sequence
from math import ceil

from twin.simulator.request import Request


class PrefixCache:
    """An entry is a block where a trace has block ids, and otherwise a trajectory's history.

    The least recently used entry is evicted first, from its end, in blocks of `block_tokens`.
    """

    def __init__(self, capacity_bytes: float, token_bytes: int, block_tokens: int) -> None:
        self.capacity_bytes = capacity_bytes
        self.used_bytes = 0
        self.entry_tokens = OrderedDict[Hashable, int]()
        self._token_bytes = token_bytes
        self._block_tokens = block_tokens

    def held_tokens(self, request: Request) -> int:
        """Return how many tokens at the start of the request's prompt are here."""
        return held_tokens(self.entry_tokens, request)

    def add(self, request: Request, tokens: int) -> None:
        """Cache the request's blocks, or that many tokens of its history."""
        agent = request.agent
        if not agent.block_tokens:
            agent.caches.add(self)
        self.add_entries(request.prefix, agent.block_tokens or tokens)

    def add_entries(self, keys: Sequence[Hashable], tokens_each: int) -> None:
        """The last key goes in first, so that a prefix is evicted from its end."""
        entries = self.entry_tokens
        added_tokens = 0
        for key in reversed(keys):
            added_tokens += tokens_each - entries.pop(key, 0)
            entries[key] = tokens_each
        self.used_bytes += added_tokens * self._token_bytes
        self.shrink_to(self.capacity_bytes)

    def discard(self, key: Hashable) -> None:
        self.used_bytes -= self.entry_tokens.pop(key, 0) * self._token_bytes

    def cut(self, key: Hashable, tokens: int) -> None:
        """Shorten an entry to at most that many tokens."""
        excess_tokens = self.entry_tokens.get(key, 0) - tokens
        if excess_tokens > 0:
            self.entry_tokens[key] = tokens
            self.used_bytes -= excess_tokens * self._token_bytes

    def shrink_to(self, size_bytes: float) -> None:
        while self.used_bytes > size_bytes and self.used_bytes:
            key, tokens = next(iter(self.entry_tokens.items()))
            excess_blocks = ceil((self.used_bytes - size_bytes) / self._token_bytes / self._block_tokens)
            kept_tokens = tokens - excess_blocks * self._block_tokens
            if kept_tokens > 0:
                self.cut(key, kept_tokens)
            else:
                self.discard(key)

    def clear(self) -> None:
        self.entry_tokens.clear()
        self.used_bytes = 0


def held_tokens(entry_tokens: dict[Hashable, int], request: Request) -> int:
    """Return how many tokens at the start of the request's prompt are in these entries."""
    held = 0
    for key in request.prefix:
        tokens = entry_tokens.get(key)
        if tokens is None:
            break
        held += tokens
    return min(held, request.most_hit_tokens)
