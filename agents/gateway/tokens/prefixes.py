"""Estimates a prompt's tokens, and how many are cached, from hashes of the prompts that came before it."""

from bisect import bisect_left
from collections import OrderedDict
from itertools import accumulate
from typing import NamedTuple

from cachetools import FIFOCache
from xxhash import xxh3_64_intdigest

from agents.gateway.apis.base import RawPrompt
from agents.gateway.bodies import Body, encode
from agents.gateway.tokens.costs import TokenCosts
from agents.gateway.tokens.segments import Segment, SegmentReader

MAX_CHUNKS = 250_000
MAX_SCOPES = 10_000
SMOOTHING = 0.1
"""The newest request has this weight in a moving average."""
MIN_JUDGED_TOKENS = 1024
"""Engines cache whole blocks, so a miss on a shorter prefix says nothing of what they have evicted."""
_CACHE_KEY_FIELDS = frozenset(
    {
        *("lora_path", "cache_salt", "extra_key", "documents", "mm_processor_kwargs"),
        *("chat_template", "chat_template_kwargs", "truncate_prompt_tokens", "truncation"),
    }
)
"""Prompts that differ in their model, or in one of these fields, share no KV."""


class Prompt(NamedTuple):
    keys: list[int]
    """Each chunk's key is a hash of that chunk and of all before it. It is the same at every gateway."""
    tokens: int
    seen_tokens: int
    """The longest prefix that has been served before has this many tokens."""
    hit_tokens: int
    """The expected hit is the seen tokens, less the share that the engines' caches tend to have lost."""
    new_chunk_tokens: list[float] = []
    """The chunks after that prefix have about these numbers of tokens."""
    conversation_key: int | None = None
    """This is the last key before the first answer. A prompt of plain text has none."""
    root_key: int = 0
    scope: int = 0
    """Prompts of one client that begin alike have one scope, and lose their cached KV alike."""

    @property
    def continuation_key(self) -> int:
        """Return the last key that any continuation also has. Plain text goes on within its last chunk."""
        if self.conversation_key is not None or len(self.keys) == 1:
            return self.keys[-1]
        return self.keys[-2]

    def key_of_response(self, response_id: str) -> int:
        """Return the first key of a prompt that goes on from this one's stored response."""
        return _next_key(self.root_key, xxh3_64_intdigest(response_id.encode()))


class PrefixIndex:
    def __init__(self) -> None:
        self.max_tokens: int | None = None
        """The model takes no longer prompt, so a higher estimate would be wrong or be refused at once."""
        self._reader = SegmentReader(TokenCosts())
        # This LRU map is written once for each chunk of each request, where cachetools' is too slow.
        self._prefix_tokens = OrderedDict[int, int]()
        self._still_cached_shares = FIFOCache[int, float](MAX_SCOPES)

    def __len__(self) -> int:
        return len(self._prefix_tokens)

    def set_costs(self, costs: TokenCosts) -> None:
        self._reader = SegmentReader(costs)

    def look_up(self, body: Body, prompt: RawPrompt, client: int = 0) -> Prompt:
        root_key = _root_key(body, prompt)
        keys = []
        chunk_tokens: list[float] = []
        key = root_key
        first_turn_key = None
        for segment in self._segments_of(prompt):
            if segment.is_answer and first_turn_key is None:
                first_turn_key = key
            for digest in segment.digests:
                key = _next_key(key, digest)
                keys.append(key)
            chunk_tokens += segment.tokens
        if not keys:
            return Prompt([root_key], tokens=1, seen_tokens=0, hit_tokens=0, root_key=root_key)
        if prompt.text is None:
            chunk_tokens[0] += self._reader.costs.conversation_tokens
            first_turn_key = key if first_turn_key is None else first_turn_key

        # The known chunks are a prefix, because a prompt's end is evicted before its start.
        known_chunks = bisect_left(keys, True, key=lambda key: key not in self._prefix_tokens)
        seen_tokens = self._prefix_tokens[keys[known_chunks - 1]] if known_chunks else 0
        new_chunk_tokens = chunk_tokens[known_chunks:]
        tokens = max(1, seen_tokens + round(sum(new_chunk_tokens)))
        scope = _next_key(keys[0], client)
        return Prompt(
            keys=keys,
            tokens=min(tokens, max(seen_tokens, self.max_tokens or tokens)),
            seen_tokens=seen_tokens,
            hit_tokens=round(seen_tokens * self._still_cached_shares.get(scope, 1)),
            new_chunk_tokens=new_chunk_tokens,
            conversation_key=first_turn_key,
            root_key=root_key,
            scope=scope,
        )

    def learn(self, prompt: Prompt, tokens: int | None, cached_tokens: int | None) -> None:
        """Remember a served prompt, with whichever counts the engine gave.

        The count is kept for the whole prompt alone. Its start may be another client's too, so that keeps
        its estimate, which nothing further on has influenced.
        """
        if cached_tokens is not None and prompt.seen_tokens >= MIN_JUDGED_TOKENS:
            average = self._still_cached_shares.get(prompt.scope, 1)
            cached_share = min(1, cached_tokens / prompt.seen_tokens)
            self._still_cached_shares[prompt.scope] = average + SMOOTHING * (cached_share - average)

        prefix_tokens = self._prefix_tokens
        new_chunks = len(prompt.new_chunk_tokens)
        new_keys = prompt.keys[len(prompt.keys) - new_chunks :]
        for key, added_tokens in zip(new_keys, accumulate(prompt.new_chunk_tokens), strict=True):
            prefix_tokens.setdefault(key, prompt.seen_tokens + round(added_tokens))
        if tokens:
            prefix_tokens[prompt.keys[-1]] = tokens
            if prompt.continuation_key != prompt.keys[-1] and new_chunks:
                prefix_tokens[prompt.continuation_key] = max(0, tokens - round(prompt.new_chunk_tokens[-1]))
        # The chunks are touched backwards, so that a prompt's end is evicted before its start.
        for key in reversed(prompt.keys):
            if key in prefix_tokens:
                prefix_tokens.move_to_end(key)
        self._evict()

    def learn_response(self, key: int, tokens: int) -> None:
        """Remember the length of a stored response, with all that came before it."""
        self._prefix_tokens[key] = tokens
        self._evict()

    def _evict(self) -> None:
        while len(self._prefix_tokens) > MAX_CHUNKS:
            self._prefix_tokens.popitem(last=False)

    def _segments_of(self, prompt: RawPrompt) -> list[Segment]:
        reader = self._reader
        if prompt.text is not None:
            return [reader.of_text(prompt.text)]
        segments = []
        if prompt.follows:
            segments.append(Segment([xxh3_64_intdigest(prompt.follows.encode())], [0]))
        if prompt.tools is not None:
            segments.append(reader.of_tools(prompt.tools))
        return segments + [reader.of_message(message) for message in prompt.messages]


def _root_key(body: Body, prompt: RawPrompt) -> int:
    names = sorted(_CACHE_KEY_FIELDS.intersection(body.unread))
    settings = {name: body.unread[name] for name in names}
    return xxh3_64_intdigest(encode([body.fields.get("model"), prompt.text is None, settings]))


def _next_key(key: int, digest: int) -> int:
    # Python hashes a tuple of integers alike in every process.
    return hash((key, digest))
