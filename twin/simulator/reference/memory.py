"""Memory that requests wait for, and prefix caches."""

from collections import OrderedDict
from collections.abc import Callable, Hashable, Sequence
from math import inf

from simpy import Container, Environment, Event


class KvMemory:
    """An engine's HBM for KV, or a node's DRAM buffer. Requests get room in order of arrival."""

    def __init__(self, env: Environment, capacity_bytes: float) -> None:
        self.env = env
        self.capacity_bytes = int(capacity_bytes)
        self.make_room: Callable[[float], None] = lambda size_bytes: None
        """KV retention sets this, to evict what it keeps here when a request needs the room."""
        self._free = Container(env, init=self.capacity_bytes)

    @property
    def free_bytes(self) -> float:
        return self._free.level

    @property
    def has_queue(self) -> bool:
        return bool(self._free.get_queue)

    def take(self, size_bytes: float) -> Event:
        """Return the event that the room has been given."""
        if not size_bytes:
            return self.env.timeout(0)
        self.make_room(size_bytes)
        return self._free.get(size_bytes)

    def free(self, size_bytes: float) -> None:
        if size_bytes:
            self._free.put(size_bytes)


class LruPrefixCache:
    """Holds the starts of prompts, by block if the trace has block hashes, and else by trajectory."""

    def __init__(self, token_bytes: int, capacity_bytes: float = inf) -> None:
        self._token_bytes = token_bytes
        self._capacity_bytes = capacity_bytes
        self._tokens_by_key = OrderedDict[Hashable, int]()
        self._tokens = 0

    def match(self, keys: Sequence[Hashable]) -> int:
        """Return how many tokens the cache holds of the start of a prompt."""
        tokens = 0
        for key in keys:
            if key not in self._tokens_by_key:
                break
            tokens += self._tokens_by_key[key]
        return tokens

    def insert(self, keys: Sequence[Hashable], tokens_each: int) -> None:
        """Insert a prompt's last key first, so that a prefix is evicted from its end."""
        for key in reversed(keys):
            self._tokens += tokens_each - self._tokens_by_key.pop(key, 0)
            self._tokens_by_key[key] = tokens_each
        self.shrink_to(self._capacity_bytes)

    def shrink_to(self, size_bytes: float) -> None:
        while self._tokens * self._token_bytes > size_bytes:
            _, tokens = self._tokens_by_key.popitem(last=False)
            self._tokens -= tokens

    def clear(self) -> None:
        self._tokens_by_key.clear()
        self._tokens = 0
