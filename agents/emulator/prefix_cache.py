"""One rank's own prefix cache, emulated as the hashes of the blocks in its HBM."""

from collections import OrderedDict
from itertools import takewhile


class PrefixCache:
    def __init__(self, capacity_tokens: int, block_tokens: int) -> None:
        self._block_tokens = block_tokens
        self._capacity_blocks = capacity_tokens // block_tokens
        self._keys: OrderedDict[bytes, None] = OrderedDict()
        """The block that was used longest ago comes first."""

    def held_tokens(self, keys: list[bytes]) -> int:
        held = list(takewhile(self._keys.__contains__, keys))
        return self._block_tokens * len(held)

    def write(self, keys: list[bytes]) -> None:
        # As in vLLM, a sequence is evicted from its end, because a block is of no use without its prefix.
        for key in reversed(keys):
            self._keys[key] = None
            self._keys.move_to_end(key)
        while len(self._keys) > self._capacity_blocks:
            self._keys.popitem(last=False)
