"""OpenAI's Completions and Chat Completions, which differ only in their prompts."""

import re

from msgspec import Raw

from agents.gateway.apis.base import Api, EventKind, RawPrompt, is_string, list_in, set_count
from agents.gateway.apis.openai_errors import openai_error
from agents.gateway.bodies import Body, Json
from agents.gateway.errors import Rejection
from agents.gateway.events import DONE, as_event
from agents.gateway.usage import NO_USAGE, TokenUsage, count_in

_STARTS_A_BATCH = re.compile(rb'\[\s*["\[]')
_STARTS_TOKEN_IDS = re.compile(rb"\[\s*[-\d]")


class _ApiWithChoices(Api):
    has_choices = True

    def for_engines(self, fields: Json) -> Json:
        if not fields.get("stream"):
            return fields
        # The gateway needs a stream's token counts whether or not the client does.
        stream_options = fields.get("stream_options") or {}
        return fields | {"stream_options": stream_options | {"include_usage": True}}

    def for_prefill(self, fields: Json) -> Json:
        one_token = fields | {"stream": False, "max_tokens": 1}
        one_token.pop("stream_options", None)
        if "max_completion_tokens" in fields:
            one_token["max_completion_tokens"] = 1
        min_tokens = fields.get("min_tokens")
        if isinstance(min_tokens, int | float) and min_tokens > 1:
            one_token["min_tokens"] = 1
        return one_token

    def stopped_by_itself(self, reply: Json) -> bool:
        return any(choice.get("finish_reason") == "stop" for choice in reply.get("choices") or ())

    def usage_of(self, reply: Json) -> TokenUsage:
        usage = reply.get("usage")
        if not isinstance(usage, dict):
            return NO_USAGE
        details = usage.get("prompt_tokens_details")
        return TokenUsage(
            prompt_tokens=count_in(usage, "prompt_tokens"),
            cached_tokens=count_in(details, "cached_tokens"),
            cache_write_tokens=count_in(details, "created_cache_tokens"),
            completion_tokens=count_in(usage, "completion_tokens"),
        )

    def set_cache_counts(self, reply: Json, usage: TokenUsage) -> None:
        details = reply["usage"].get("prompt_tokens_details") or {}
        set_count(details, "cached_tokens", usage.cached_tokens)
        set_count(details, "created_cache_tokens", usage.cache_write_tokens)
        reply["usage"]["prompt_tokens_details"] = details or None

    def kind_of(self, event: Json) -> EventKind:
        if event.get("error"):
            return EventKind.ERROR
        return EventKind.USAGE if event.get("usage") and not event.get("choices") else EventKind.CONTENT

    def last_events(self, withheld: Json, fields: Json) -> bytes:
        stream_options = fields.get("stream_options") or {}
        return as_event(withheld) + DONE if withheld and stream_options.get("include_usage") else DONE

    def error_body(self, rejection: Rejection) -> Json:
        return openai_error(rejection)


class ChatCompletions(_ApiWithChoices):
    name = "chat"
    path = "/v1/chat/completions"

    def prompt_of(self, body: Body) -> RawPrompt:
        return RawPrompt(tools=body.unread.get("tools"), messages=list_in(body, "messages"))


class Completions(_ApiWithChoices):
    name = "completions"
    path = "/v1/completions"

    def prompt_of(self, body: Body) -> RawPrompt:
        prompt = body.unread.get("prompt")
        if prompt is None or not (is_string(prompt) or _is_batch(prompt) or _is_token_ids(prompt)):
            raise Rejection(400, "prompt is missing, empty, or of the wrong type")
        return RawPrompt(text=prompt)


CHAT = ChatCompletions()
COMPLETIONS = Completions()


def batch_prompts(api: Api, body: Body) -> list[Raw] | None:
    """Return the prompts of a batch, or None if there is one prompt. A list of token ids is one prompt."""
    prompt = body.unread.get("prompt") if api is COMPLETIONS else None
    if prompt is None or not _is_batch(prompt):
        return None
    prompts = list_in(body, "prompt")
    if any(map(_is_batch, prompts)):
        raise Rejection(400, "each prompt of a batch must be a string or a list of token ids")
    return prompts


def _is_batch(prompt: Raw) -> bool:
    return bool(_STARTS_A_BATCH.match(memoryview(prompt)))


def _is_token_ids(prompt: Raw) -> bool:
    return bool(_STARTS_TOKEN_IDS.match(memoryview(prompt)))
