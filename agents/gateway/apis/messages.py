"""Anthropic's Messages API, which Claude Code speaks."""

import re
from http import HTTPStatus
from typing import Any

from msgspec import Raw

from agents.gateway.apis.base import Api, EventKind, RawPrompt, is_string, list_in, set_count
from agents.gateway.bodies import Body, Json, encode
from agents.gateway.errors import Rejection
from agents.gateway.events import as_event
from agents.gateway.usage import NO_USAGE, TokenUsage, count_in

_BILLING_BLOCK = re.compile(rb'"text":\s*"x-anthropic-billing-header')
_EVENT_KINDS = {
    "message_start": EventKind.OPENING,
    "ping": EventKind.OPENING,
    "message_stop": EventKind.LAST,
    "error": EventKind.ERROR,
}
_ERROR_TYPES = {
    401: "authentication_error",
    403: "permission_error",
    404: "not_found_error",
    413: "request_too_large",
    429: "rate_limit_error",
    503: "overloaded_error",
}


class Messages(Api):
    name = "messages"
    path = "/v1/messages"

    def tidy(self, body: Body) -> None:
        """Drop the block with which Claude Code begins its system prompt, since it differs in each request.

        vLLM drops it too, but SGLang would find no turn of any conversation in its cache.
        """
        system = body.unread.get("system")
        if system is None or is_string(system) or not _BILLING_BLOCK.search(memoryview(system)):
            return
        blocks = [block for block in list_in(body, "system") if not _BILLING_BLOCK.search(memoryview(block))]
        body.unread["system"] = Raw(encode(blocks))
        if not blocks:
            del body.unread["system"]

    def prompt_of(self, body: Body) -> RawPrompt:
        # Prefill is given a limit of its own, so it would compute a prompt that decode then refuses.
        max_tokens = body.fields.get("max_tokens")
        if type(max_tokens) is not int or max_tokens < 1:
            raise Rejection(400, "max_tokens is required, and must be a whole number of at least 1")
        system = [body.unread["system"]] if "system" in body.unread else []
        return RawPrompt(tools=body.unread.get("tools"), messages=system + list_in(body, "messages"))

    def for_prefill(self, fields: Json) -> Json:
        one_token = fields | {"stream": False, "max_tokens": 1}
        one_token.pop("min_tokens", None)
        return one_token

    def stopped_by_itself(self, reply: Json) -> bool:
        return reply.get("stop_reason") in ("end_turn", "stop_sequence")

    def usage_of(self, reply: Json) -> TokenUsage:
        """In this API, `input_tokens` leaves out the tokens that were read from or written to the cache."""
        usage = _usage_in(reply)
        if not isinstance(usage, dict):
            return NO_USAGE
        cached_tokens = count_in(usage, "cache_read_input_tokens")
        cache_write_tokens = count_in(usage, "cache_creation_input_tokens")
        prompt_tokens = count_in(usage, "input_tokens")
        if prompt_tokens is not None:
            prompt_tokens += (cached_tokens or 0) + (cache_write_tokens or 0)
        return TokenUsage(prompt_tokens, cached_tokens, cache_write_tokens, count_in(usage, "output_tokens"))

    def set_cache_counts(self, reply: Json, usage: TokenUsage) -> None:
        counts = _usage_in(reply)
        set_count(counts, "cache_read_input_tokens", usage.cached_tokens)
        set_count(counts, "cache_creation_input_tokens", usage.cache_write_tokens)
        if usage.prompt_tokens is not None:
            in_cache = (usage.cached_tokens or 0) + (usage.cache_write_tokens or 0)
            counts["input_tokens"] = max(0, usage.prompt_tokens - in_cache)

    def kind_of(self, event: Json) -> EventKind:
        return _EVENT_KINDS.get(str(event.get("type")), EventKind.CONTENT)

    def last_events(self, withheld: Json, fields: Json) -> bytes:
        return as_event({"type": "message_stop"})

    def error_body(self, rejection: Rejection) -> Json:
        is_ours = rejection.status >= HTTPStatus.INTERNAL_SERVER_ERROR
        error_type = _ERROR_TYPES.get(rejection.status, "api_error" if is_ours else "invalid_request_error")
        return {"type": "error", "error": {"type": error_type, "message": rejection.message}}


MESSAGES = Messages()


def _usage_in(reply: Json) -> Any:
    message = reply.get("message")
    return message.get("usage") if isinstance(message, dict) else reply.get("usage")
