"""Cuts a prompt's tools, messages or text into chunks, each with a hash and an estimate of its tokens.

An agent sends its whole conversation with every turn, so each message is read only the first time.
"""

import re
from collections.abc import Callable
from typing import Any, NamedTuple

from cachetools import FIFOCache
from msgspec import Raw
from xxhash import xxh3_64_intdigest

from agents.gateway.apis.base import is_string
from agents.gateway.bodies import ANY_DECODER, decode
from agents.gateway.errors import Rejection
from agents.gateway.tokens.content import Content
from agents.gateway.tokens.costs import TokenCosts, spaced_json
from agents.gateway.tokens.text import SAMPLE_BYTES, text_tokens

CHUNK_BYTES = 2048
SPAN_BYTES = 16 * CHUNK_BYTES
"""The chunks of a span of this length share one estimate of their tokens a byte."""
MANY_SPANS = 6
SMALL_SAMPLE_BYTES = 512
"""Each span of a text with many is judged by a smaller sample, since their errors cancel."""
MAX_REMEMBERED_CHUNKS = 250_000
MAX_TOOLS = 2000
_STARTS_TOKEN_IDS = re.compile(rb"[\[\s]+[-\d]")


class Segment(NamedTuple):
    digests: list[int]
    tokens: list[float]
    is_answer: bool = False


EMPTY = Segment([], [])


class SegmentReader:
    def __init__(self, costs: TokenCosts) -> None:
        self.costs = costs
        self._known = FIFOCache[int, Segment](MAX_REMEMBERED_CHUNKS, lambda each: 1 + len(each.digests))

    def of_message(self, message: Raw) -> Segment:
        return self._read_once(xxh3_64_intdigest(message), message, self._read_message)

    def of_tools(self, tools: Raw) -> Segment:
        return self._read_once(xxh3_64_intdigest(tools, seed=1), tools, self._read_tools)

    def of_text(self, prompt: Raw) -> Segment:
        if is_string(prompt):
            return self._cut(decode(ANY_DECODER, prompt).encode())
        text = bytes(prompt)
        if not _STARTS_TOKEN_IDS.match(text):
            return self._cut(text)
        chunks = [text[start : start + CHUNK_BYTES] for start in range(0, len(text), CHUNK_BYTES)]
        tokens: list[float] = [chunk.count(b",") for chunk in chunks]
        tokens[-1] += 1
        return Segment([xxh3_64_intdigest(chunk) for chunk in chunks], tokens)

    def _read_once(self, key: int, value: Raw, read: Callable[[Any], Segment]) -> Segment:
        try:
            return self._known[key]
        except KeyError:
            pass
        try:
            segment = read(decode(ANY_DECODER, value))
        except RecursionError:
            raise Rejection(400, "the body is not usable JSON: it is nested too deeply") from None
        self._known[key] = segment
        return segment

    def _read_message(self, message: Any) -> Segment:
        if message is None:
            return EMPTY
        content = Content(message)
        segment = self._cut(b"\n".join(content.texts))
        segment.tokens[-1] += content.other_tokens + self.costs.message_tokens
        return Segment(segment.digests, segment.tokens, content.is_answer)

    def _read_tools(self, tools: Any) -> Segment:
        if not (tools and isinstance(tools, list)):
            return EMPTY
        if len(tools) > MAX_TOOLS:
            raise Rejection(400, f"tools has over {MAX_TOOLS:,} items")
        for tool in tools:
            if isinstance(tool, dict):
                tool.pop("cache_control", None)
        tokens = self.costs.tool_list_tokens + sum(map(self.costs.of_tool, tools))
        digests = _digests_of(spaced_json(tools))
        return Segment(digests, [tokens / len(digests)] * len(digests))

    def _cut(self, text: bytes) -> Segment:
        starts = range(0, max(1, len(text)), SPAN_BYTES)
        sample_bytes = SAMPLE_BYTES if len(starts) < MANY_SPANS else SMALL_SAMPLE_BYTES
        tokens = []
        for start in starts:
            span = text[start : start + SPAN_BYTES]
            tokens_per_byte = text_tokens(span, self.costs.text_scales, sample_bytes) / max(1, len(span))
            whole_chunks, rest_bytes = divmod(len(span), CHUNK_BYTES)
            tokens += [tokens_per_byte * CHUNK_BYTES] * whole_chunks
            if rest_bytes or not span:
                tokens.append(tokens_per_byte * rest_bytes)
        return Segment(_digests_of(text), tokens)


def _digests_of(text: bytes) -> list[int]:
    """Return a hash of each chunk. Even an empty text has one."""
    starts = range(0, max(1, len(text)), CHUNK_BYTES)
    return [xxh3_64_intdigest(text[start : start + CHUNK_BYTES]) for start in starts]
