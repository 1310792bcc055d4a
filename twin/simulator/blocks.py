"""An engine's KV blocks in HBM, managed as in vLLM and SGLang.

Requests that run together share the blocks of a common prefix. A block that no request holds stays in the
prefix cache until its space is needed.
"""

from collections.abc import Hashable, Sequence

from twin.cost.instance import InstanceCost
from twin.simulator.caches import PrefixCache
from twin.simulator.memory import Memory
from twin.simulator.request import Request


class Allocation:
    """One request holds this much of an engine's HBM."""

    __slots__ = ("own_bytes", "shared_blocks")

    def __init__(self, own_bytes: int, shared_blocks: int = 0) -> None:
        self.own_bytes = own_bytes
        self.shared_blocks = shared_blocks
        """It also holds this many blocks at the start of its prompt, which others may hold too."""


class BlockPool:
    """Only a trace with block ids says what requests share, so in any other a request's blocks are its own.

    `caching` says whether the request uses the prefix cache. Without it, nothing is shared or left behind.
    """

    def __init__(self, hbm: Memory, cache: PrefixCache, cost: InstanceCost) -> None:
        self._hbm = hbm
        self._cache = cache
        self._token_bytes = cost.kv_bytes_per_token
        self._window_bytes = cost.window_bytes_per_token
        self._state_bytes = cost.state_bytes
        self._holders: dict[Hashable, int] = {}
        """This many requests hold each shared block."""

    def held_tokens(self, request: Request) -> int:
        """Return how many tokens at the start of the request's prompt are in HBM, in use or cached."""
        block_tokens = request.agent.block_tokens
        if not block_tokens:
            return self._cache.held_tokens(request)
        return min(request.input_tokens, self._blocks_present(request.prefix) * block_tokens)

    def allocate(self, request: Request, tokens: int, caching: bool, spare_bytes: int) -> Allocation | None:
        """Take room for that many tokens, or return None if less than `spare_bytes` would be left."""
        hbm = self._hbm
        size_bytes = tokens * self._token_bytes + self._state_bytes
        block_bytes = request.agent.block_tokens * self._token_bytes
        hit_keys: Sequence[Hashable] = ()
        new_bytes = size_bytes
        if caching and block_bytes:
            full_blocks = request.full_blocks
            hit_keys = full_blocks[: self._blocks_present(full_blocks)]
            new_bytes -= block_bytes * sum(key in self._holders for key in hit_keys)
        if new_bytes + spare_bytes > hbm.unheld_bytes:
            return None

        for key in hit_keys:
            self._hold(key)
        if caching and not request.agent.block_tokens:
            self._cache.discard(request.agent.key)
        self.grow(new_bytes)
        return Allocation(size_bytes - len(hit_keys) * block_bytes, len(hit_keys))

    def grow(self, size_bytes: int) -> None:
        """Count more HBM as held, and evict whatever was retained or cached there."""
        hbm = self._hbm
        hbm.used_bytes += size_bytes
        if hbm.retained_bytes and hbm.used_bytes > hbm.capacity_bytes:
            hbm.evict_for(0)
        if self._cache.used_bytes:
            self._cache.shrink_to(hbm.free_bytes)

    def share(self, request: Request, allocation: Allocation) -> None:
        """Let other requests hit a prompt that has been scheduled. A block that two have is kept once."""
        block_bytes = request.agent.block_tokens * self._token_bytes
        if not block_bytes:
            return
        new_keys = request.full_blocks[allocation.shared_blocks :]
        duplicates = sum(key in self._holders for key in new_keys)
        for key in new_keys:
            self._hold(key)
        allocation.shared_blocks += len(new_keys)
        allocation.own_bytes -= len(new_keys) * block_bytes
        if duplicates:
            self._hbm.free(duplicates * block_bytes)

    def cache_dead_blocks(self, answer_tokens: int, window_tokens: int) -> None:
        """Leave KV in the cache that no prompt will hit, and that takes room until it is the oldest.

        That is an answer to which the trace gives no block ids, and KV that a sliding window has passed.
        """
        if self._token_bytes:
            tokens = answer_tokens + window_tokens * self._window_bytes // self._token_bytes
            if tokens:
                self._cache.add_entries([object()], tokens)

    def release(self, request: Request, allocation: Allocation, cached_tokens: int) -> None:
        """Give back a request's HBM. Unless `cached_tokens` is 0, its KV stays in the prefix cache."""
        block_tokens = request.agent.block_tokens
        freed_bytes = allocation.own_bytes
        if allocation.shared_blocks:
            freed_blocks = sum([self._let_go(key) for key in request.prefix[: allocation.shared_blocks]])
            freed_bytes += freed_blocks * block_tokens * self._token_bytes
        if cached_tokens and block_tokens:
            unheld_keys = [key for key in request.prefix if key not in self._holders]
            self._cache.add_entries(unheld_keys, block_tokens)
        elif cached_tokens:
            self._cache.add(request, cached_tokens)
        if self._cache.used_bytes:
            self._cache.shrink_to(self._hbm.free_bytes + freed_bytes)
        self._hbm.free(freed_bytes)

    def _blocks_present(self, keys: Sequence[Hashable]) -> int:
        cached = self._cache.entry_tokens
        for count, key in enumerate(keys):
            if key not in self._holders and key not in cached:
                return count
        return len(keys)

    def _hold(self, key: Hashable) -> None:
        holders = self._holders.get(key, 0)
        if not holders:
            self._cache.discard(key)
        self._holders[key] = holders + 1

    def _let_go(self, key: Hashable) -> bool:
        """Return whether the block's last holder has now left it."""
        holders = self._holders.pop(key) - 1
        if holders:
            self._holders[key] = holders
        return not holders
