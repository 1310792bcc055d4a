"""Finds what a model will see of one message, in any of the APIs.

The rest of a message's JSON is ignored, since clients change it between turns. Claude Code, for one, moves
`cache_control` to the newest message, and sends an older one as a string in place of a list of blocks.
"""

from typing import Any

from xxhash import xxh3_64_digest

from agents.gateway.bodies import Json, encode
from agents.gateway.tokens.costs import spaced_json

IMAGE_TOKENS = 1500
"""Models take from a few hundred to a few thousand tokens for a screenshot, whatever its size in bytes."""
RECORDING_TOKENS = 4000
"""This stands for a video, a sound or a document, whose lengths the gateway cannot see."""
TOOL_CALL_TOKENS = 14
TOOL_RESULT_TOKENS = 8
"""Templates wrap a tool's call and its result in about this many tokens."""
_MEDIA_TOKENS = {
    **dict.fromkeys(("image", "image_url", "input_image", "image_embeds"), IMAGE_TOKENS),
    **dict.fromkeys(("video_url", "audio_url", "input_audio", "audio_embeds"), RECORDING_TOKENS),
    **dict.fromkeys(("document", "file", "input_file"), RECORDING_TOKENS),
}
_CALL_TYPES = ("function", "tool_use", "function_call", "custom_tool_call")
_RESULT_TYPES = ("tool_result", "function_call_output", "custom_tool_call_output")
_TEXT_KEYS = (
    *("name", "thinking", "reasoning", "reasoning_content", "text", "content", "refusal"),
    *("tool_calls", "function", "arguments", "input", "output"),
)


class Content:
    def __init__(self, message: Any) -> None:
        self.texts: list[bytes] = []
        self.other_tokens = 0
        """The message's media and its tool calls add this many tokens to those of its texts."""
        role = message.get("role") if isinstance(message, dict) else None
        kind = message.get("type") if isinstance(message, dict) else None
        self.is_answer = role == "assistant" or kind == "reasoning" or kind in _CALL_TYPES
        if role == "tool":
            self.other_tokens += TOOL_RESULT_TOKENS
        self._add(message)

    def _add(self, value: Any) -> None:
        if isinstance(value, str):
            self.texts.append(value.encode())
        elif isinstance(value, list):
            for item in value:
                self._add(item)
        elif isinstance(value, dict):
            self._add_block(value)

    def _add_block(self, block: Json) -> None:
        kind = str(block.get("type"))
        if kind in _MEDIA_TOKENS:
            block.pop("cache_control", None)
            self.texts.append(xxh3_64_digest(encode(block)).hex().encode())
            self.other_tokens += _MEDIA_TOKENS[kind]
            return
        if kind in _CALL_TYPES:
            self.other_tokens += TOOL_CALL_TOKENS
        elif kind in _RESULT_TYPES:
            self.other_tokens += TOOL_RESULT_TOKENS
        for key in _TEXT_KEYS:
            if key not in block:
                continue
            if key in ("input", "arguments") and isinstance(block[key], dict):
                self.texts.append(spaced_json(block[key]))
            else:
                self._add(block[key])
