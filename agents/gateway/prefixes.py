"""Estimates a prompt's tokens, and how many are cached, from hashes of the prompts before it.

The gateway has no tokenizer. It cuts a prompt's JSON into chunks, and learns from the engines' usage replies.
"""

from bisect import bisect_left
from collections import OrderedDict
from typing import NamedTuple

import orjson
from cachetools import LRUCache

from agents.gateway.bodies import CHAT, Json

CHUNK_BYTES = 2048
MAX_CHUNKS = 250_000
MAX_ENCODINGS = 1024
DEFAULT_TOKENS_PER_BYTE = 0.25
SMOOTHING = 0.1
"""The newest request has this weight in each moving average."""
_CACHE_KEY_FIELDS = (
    "model",
    "lora_path",
    "cache_salt",
    "extra_key",
    "tools",
    "chat_template",
    "chat_template_kwargs",
)
"""Prompts that differ in one of these fields share no KV."""


class Prompt(NamedTuple):
    keys: list[int]
    """Each chunk's key is a hash of that chunk and of all before it."""
    ends: list[int]
    """Each chunk ends at this offset, in bytes."""
    last_chunk_is_final: bool
    """A longer prompt would have the same last chunk. That holds for messages, but not for plain text."""
    encoding: int
    """The encoding is a hash of what decides the tokens a byte: the model, the route, and text or ids."""
    tokens: int
    seen_tokens: int
    """The longest prefix that has been served before has this many tokens."""
    hit_tokens: int
    """The expected hit is the seen tokens, less the share that the engines' caches tend to have lost."""

    @property
    def continuation_key(self) -> int:
        """Return the last key that any continuation of this prompt also has."""
        if self.last_chunk_is_final or len(self.keys) == 1:
            return self.keys[-1]
        return self.keys[-2]


class PrefixIndex:
    def __init__(self) -> None:
        # This LRU map is written once for each chunk of each request, where cachetools' is too slow.
        self._prefix_tokens = OrderedDict[int, int]()
        self._tokens_per_byte = LRUCache[int, float](MAX_ENCODINGS)
        self._still_cached_share = 1.0

    def __len__(self) -> int:
        return len(self._prefix_tokens)

    def look_up(self, path: str, body: Json) -> Prompt:
        is_chat = path == CHAT
        content = body["messages"] if is_chat else body["prompt"]
        encoding = hash((str(body.get("model")), path, type(content)))
        root_key = hash(orjson.dumps([path, *(body.get(name) for name in _CACHE_KEY_FIELDS)]))
        keys, ends = _hash_chunks(root_key, content if is_chat else [content])

        # The known chunks are a prefix, because a prompt's end is evicted before its start.
        known_chunks = bisect_left(keys, True, key=lambda key: key not in self._prefix_tokens)
        seen_tokens = self._prefix_tokens[keys[known_chunks - 1]] if known_chunks else 0
        seen_bytes = ends[known_chunks - 1] if known_chunks else 0
        tokens_per_byte = self._tokens_per_byte.get(encoding, DEFAULT_TOKENS_PER_BYTE)
        new_tokens = round((ends[-1] - seen_bytes) * tokens_per_byte)
        return Prompt(
            keys=keys,
            ends=ends,
            last_chunk_is_final=is_chat,
            encoding=encoding,
            tokens=max(1, seen_tokens + new_tokens),
            seen_tokens=seen_tokens,
            hit_tokens=round(seen_tokens * self._still_cached_share),
        )

    def learn(self, prompt: Prompt, tokens: int | None, cached_tokens: int | None) -> None:
        """Remember a served prompt, and correct the estimates by whichever counts the engine gave."""
        tokens_per_byte = (tokens or prompt.tokens) / prompt.ends[-1]
        if tokens:
            average = self._tokens_per_byte.get(prompt.encoding, tokens_per_byte)
            self._tokens_per_byte[prompt.encoding] = _moving_average(average, tokens_per_byte)
        if cached_tokens is not None and prompt.seen_tokens:
            cached_share = min(1, cached_tokens / prompt.seen_tokens)
            self._still_cached_share = _moving_average(self._still_cached_share, cached_share)
        # The chunks are written backwards, so that a prompt's end is evicted before its start.
        for key, end in zip(reversed(prompt.keys), reversed(prompt.ends), strict=True):
            self._prefix_tokens[key] = round(end * tokens_per_byte)
            self._prefix_tokens.move_to_end(key)
        while len(self._prefix_tokens) > MAX_CHUNKS:
            self._prefix_tokens.popitem(last=False)


def _hash_chunks(root_key: int, messages: list[object]) -> tuple[list[int], list[int]]:
    """Return each chunk's key, and each chunk's end in bytes. No chunk spans two messages."""
    keys = []
    ends = []
    key = root_key
    end = 0
    for message in messages:
        encoded = orjson.dumps(message)
        for start in range(0, len(encoded), CHUNK_BYTES):
            chunk = encoded[start : start + CHUNK_BYTES]
            key = hash((key, chunk))
            end += len(chunk)
            keys.append(key)
            ends.append(end)
    return keys, ends


def _moving_average(average: float, value: float) -> float:
    return average + SMOOTHING * (value - average)
