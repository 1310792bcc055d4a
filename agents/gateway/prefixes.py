"""Guesses a prompt's tokens, and how many are cached, from hashes of the prompts before it."""

from bisect import bisect_left
from collections import OrderedDict
from typing import NamedTuple

import orjson

from agents.gateway.bodies import CHAT, Json

CHUNK_BYTES = 2048
MOST_CHUNKS = 250_000
MOST_SPACES = 1024
LEARNING = 0.1
_APART = ("model", "lora_path", "cache_salt", "extra_key", "tools", "chat_template", "chat_template_kwargs")
"""Prompts that differ in one of these share no KV."""


class Prompt(NamedTuple):
    keys: list[int]
    """Of each chunk together with all before it."""
    ends: list[int]
    """Each chunk's end, in bytes."""
    whole: bool
    """A longer prompt would have its last chunk too, as with messages."""
    space: int
    tokens: int
    seen_tokens: int
    """Of its longest prefix that has been served."""
    hit_tokens: int
    """Those, less the share that engines tend to have lost."""

    @property
    def continuation_key(self) -> int:
        """The last of its keys that a prompt which goes on from it will have too."""
        return self.keys[-1] if self.whole or len(self.keys) == 1 else self.keys[-2]


class Prefixes:
    def __init__(self) -> None:
        self._tokens = OrderedDict[int, int]()
        self._tokens_per_byte = OrderedDict[int, float]()
        self._survival = 1.0

    def __len__(self) -> int:
        return len(self._tokens)

    def look_up(self, path: str, body: Json) -> Prompt:
        key = hash(orjson.dumps([path, *(body.get(name) for name in _APART)]))
        given = body["messages" if path == CHAT else "prompt"]
        space, keys, ends, end = hash((str(body.get("model")), path, type(given))), [], [], 0
        for part in map(orjson.dumps, given if path == CHAT else [given]):
            for at in range(0, len(part), CHUNK_BYTES):
                chunk = part[at : at + CHUNK_BYTES]
                keys.append(key := hash((key, chunk)))
                ends.append(end := end + len(chunk))
        known = bisect_left(keys, True, key=lambda each: each not in self._tokens)
        seen, seen_bytes = (self._tokens[keys[known - 1]], ends[known - 1]) if known else (0, 0)
        tokens = max(1, seen + round((end - seen_bytes) * self._tokens_per_byte.get(space, 0.25)))
        return Prompt(keys, ends, path == CHAT, space, tokens, seen, round(seen * self._survival))

    def learn(self, prompt: Prompt, tokens: int | None, cached_tokens: int | None) -> None:
        """From an engine's usage, either figure of which may be missing."""
        size = prompt.ends[-1]
        if tokens:
            old = self._tokens_per_byte.pop(prompt.space, tokens / size)
            self._tokens_per_byte[prompt.space] = old + LEARNING * (tokens / size - old)
        if cached_tokens is not None and prompt.seen_tokens:
            self._survival += LEARNING * (min(1, cached_tokens / prompt.seen_tokens) - self._survival)
        each = (tokens or prompt.tokens) / size
        # Backwards, so that a prompt's end is forgotten before its start.
        for key, end in zip(reversed(prompt.keys), reversed(prompt.ends), strict=True):
            self._tokens[key] = round(end * each)
            self._tokens.move_to_end(key)
        for table, most in (self._tokens, MOST_CHUNKS), (self._tokens_per_byte, MOST_SPACES):
            while len(table) > most:
                table.popitem(last=False)
