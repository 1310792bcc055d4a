"""Prefix caches of a finite size: in HBM, in DRAM, or the store itself."""

from collections import OrderedDict
from collections.abc import Hashable

from twin.simulator.request import Request
from twin.specs.cluster import ClusterSpec


class PrefixCache:
    """Evicts what was used longest ago: by block where a trace has hashes, else by trajectory."""

    def __init__(self, capacity_bytes: float, cluster: ClusterSpec, tp: int = 1) -> None:
        self.capacity_bytes = capacity_bytes
        self.used_bytes = 0
        self._token_bytes = cluster.model.kv_bytes_per_token(cluster.kv_dtype, tp)
        self._tokens = OrderedDict[Hashable, int]()

    def held_tokens(self, request: Request) -> int:
        """How much of the start of its prompt is here."""
        held = 0
        for key in request.prefix:
            if (tokens := self._tokens.get(key)) is None:
                break
            held += tokens
        return min(held, request.input_tokens)

    def keep(self, request: Request, tokens: int) -> None:
        """The last block goes in first, so that a prefix is evicted from its end."""
        entries, each, added = self._tokens, request.agent.block_tokens or tokens, 0
        for key in reversed(request.prefix):
            added += each - entries.pop(key, 0)
            entries[key] = each
        self.used_bytes += added * self._token_bytes
        self.shrink(self.capacity_bytes)

    def shrink(self, size: float) -> None:
        while self.used_bytes > size:
            self.used_bytes -= self._tokens.popitem(last=False)[1] * self._token_bytes
