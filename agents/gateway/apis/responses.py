"""OpenAI's Responses API, which Codex speaks."""

from typing import Any

from agents.gateway.apis.base import Api, EventKind, RawPrompt, is_string, list_in
from agents.gateway.apis.openai_errors import openai_error
from agents.gateway.bodies import Body, Json
from agents.gateway.errors import Rejection
from agents.gateway.events import as_event
from agents.gateway.usage import NO_USAGE, TokenUsage, count_in

_EVENT_KINDS = {
    "response.created": EventKind.OPENING,
    "response.in_progress": EventKind.OPENING,
    "response.completed": EventKind.LAST,
    "response.incomplete": EventKind.LAST,
    "response.cancelled": EventKind.LAST,
    "response.failed": EventKind.ERROR,
    "error": EventKind.ERROR,
}


class Responses(Api):
    name = "responses"
    path = "/v1/responses"

    def prompt_of(self, body: Body) -> RawPrompt:
        if body.fields.get("background"):
            raise Rejection(400, "background is not served, since the gateway could not count its load")
        items = [body.unread["input"]] if is_string(body.unread.get("input")) else list_in(body, "input")
        if previous_id := body.fields.get("previous_response_id"):
            # The earlier response's count already covers the tools and the instructions.
            return RawPrompt(follows=previous_id, messages=items)
        instructions = [body.unread["instructions"]] if "instructions" in body.unread else []
        return RawPrompt(tools=body.unread.get("tools"), messages=instructions + items)

    def for_prefill(self, fields: Json) -> Json:
        one_token = fields | {"stream": False, "max_output_tokens": 1, "store": False}
        one_token.pop("min_tokens", None)
        return one_token

    def stopped_by_itself(self, reply: Json) -> bool:
        return reply.get("status") == "completed"

    def usage_of(self, reply: Json) -> TokenUsage:
        usage = _usage_in(reply)
        if not isinstance(usage, dict):
            return NO_USAGE
        details = usage.get("input_tokens_details")
        return TokenUsage(
            prompt_tokens=count_in(usage, "input_tokens"),
            cached_tokens=count_in(details, "cached_tokens"),
            cache_write_tokens=count_in(details, "cache_write_tokens"),
            completion_tokens=count_in(usage, "output_tokens"),
        )

    def set_cache_counts(self, reply: Json, usage: TokenUsage) -> None:
        counts = _usage_in(reply)
        details = counts.get("input_tokens_details") or {}
        # This API's clients require both counts, so one that prefill did not give cannot be left out.
        details["cached_tokens"] = usage.cached_tokens or 0
        details["cache_write_tokens"] = usage.cache_write_tokens or 0
        if details.get("cached_tokens_per_turn"):
            details["cached_tokens_per_turn"][0] = details["cached_tokens"]
        counts["input_tokens_details"] = details

    def kind_of(self, event: Json) -> EventKind:
        if event.get("error"):
            return EventKind.ERROR
        return _EVENT_KINDS.get(str(event.get("type")), EventKind.CONTENT)

    def last_events(self, withheld: Json, fields: Json) -> bytes:
        return as_event(withheld) if withheld else b""

    def error_body(self, rejection: Rejection) -> Json:
        return openai_error(rejection)

    def error_event(self, rejection: Rejection) -> Json:
        # The API documents the flat fields, but OpenAI's Python client raises only for an `error` object.
        flat = {"type": "error", "code": str(rejection.status), "message": rejection.message, "param": None}
        return flat | openai_error(rejection)


RESPONSES = Responses()


def _usage_in(reply: Json) -> Any:
    response = reply.get("response")
    return response.get("usage") if isinstance(response, dict) else reply.get("usage")
