"""Only prefill computes a prompt, so only prefill has its log-probabilities. They go into decode's answer."""

from collections import Counter
from typing import Any, NamedTuple

from agents.gateway.bodies import Json

_LISTS = ("tokens", "token_logprobs", "top_logprobs", "text_offset")
UNKNOWN_OFFSET = -1
"""SGLang gives this as every token's `text_offset`."""


class _Echo(NamedTuple):
    text: str
    logprobs: dict[str, list[Any]]


class PromptLogprobs:
    """The field `prompt_logprobs` is copied. An echoed prompt is put before the first of decode's tokens."""

    def __init__(self, replies: list[Json], fields: Json, echoes: bool, generated_tokens: int = 0) -> None:
        """Take prefill's reply or its events, for a request with these fields.

        The echo ends with `generated_tokens`, which are dropped. If there are any, the echo's text is dropped
        too, and decode must echo the text itself.
        """
        self._is_streamed = bool(fields.get("stream"))
        self._of_chat = replies[0].get("prompt_logprobs") if replies else None
        self._of_choices: dict[int, Any] = {}
        self._echoes: dict[int, _Echo] = {}
        self._text_offsets = Counter[int]()
        for reply in replies:
            for choice in reply.get("choices") or ():
                self._take(choice, echoes, generated_tokens)

    def merge_into(self, reply: Json) -> None:
        """Change decode's reply, or each of its events in turn."""
        if not self._is_streamed:  # No engine's stream has that field.
            self._copy_field_into(reply)
        for choice in reply.get("choices") or ():
            index = choice.get("index", 0)
            logprobs = choice.get("logprobs") or {}
            if shift := self._text_offsets[index]:
                logprobs["text_offset"] = [offset + shift for offset in logprobs.get("text_offset") or ()]
            if echo := self._echoes.pop(index, None):
                choice["text"] = echo.text + (choice.get("text") or "")
                joined = {name: echo.logprobs[name] + (logprobs.get(name) or []) for name in _LISTS}
                choice["logprobs"] = logprobs | joined

    def _copy_field_into(self, reply: Json) -> None:
        if self._of_chat is not None:
            reply["prompt_logprobs"] = self._of_chat
        for choice in reply.get("choices") or ():
            if choice.get("index", 0) in self._of_choices:
                choice["prompt_logprobs"] = self._of_choices[choice.get("index", 0)]

    def _take(self, choice: Json, echoes: bool, generated_tokens: int) -> None:
        index = choice.get("index", 0)
        if choice.get("prompt_logprobs") is not None:
            self._of_choices[index] = choice["prompt_logprobs"]
        logprobs = choice.get("logprobs")
        if not (echoes and logprobs) or index in self._echoes:
            return
        prompt_tokens = len(logprobs.get("tokens") or ()) - generated_tokens
        lists = {name: (logprobs.get(name) or [])[:prompt_tokens] for name in _LISTS}
        text = "" if generated_tokens else choice.get("text") or ""
        self._echoes[index] = _Echo(text, lists)
        if lists["text_offset"] and lists["text_offset"][-1] != UNKNOWN_OFFSET:
            self._text_offsets[index] = lists["text_offset"][-1] + len(lists["tokens"][-1])
