"""Splits a request for several samples or prompts into parts, and makes one answer of the parts' answers."""

from typing import Any

from agents.gateway.apis.base import Api
from agents.gateway.apis.completions import batch_prompts
from agents.gateway.bodies import Body, Json
from agents.gateway.errors import Rejection
from agents.gateway.events import Send, as_event, parse_event, split_events
from agents.gateway.usage import count_in

MAX_PARTS = 64
SEED_RANGE = 2**63


def split(api: Api, body: Body, takes_batches: bool, has_pairs: bool) -> list[list[Body]]:
    """Return the bodies to send: for each prompt, one for each sample. One that needs no split is returned.

    Each of `n` samples is a part of its own, because samples that share a KV transfer hang or leak.
    """
    fields = body.fields
    if not api.has_choices:
        return [[body]]
    samples = 1 if fields.get("n") is None else fields["n"]
    prompts = batch_prompts(api, body)
    if not 1 <= samples * (len(prompts) if prompts else 1) <= MAX_PARTS:
        raise Rejection(400, f"n times the number of prompts must be from 1 to {MAX_PARTS}")
    if fields.get("use_beam_search") or fields.get("best_of") not in (None, 1):
        if has_pairs:
            raise Rejection(400, "beam search and best_of cannot be divided between prefill and decode")
        return [[body]]
    if samples == 1 and (prompts is None or takes_batches):
        return [[body]]
    unread_by_prompt = [body.unread | {"prompt": each} for each in prompts] if prompts else [body.unread]
    return [
        [Body(_for_sample(fields, sample), unread) for sample in range(samples)]
        for unread in unread_by_prompt
    ]


class PartMerger:
    """The answer has one id, and a choice's index is its part's."""

    def __init__(self, send: Send) -> None:
        self._send = send
        self._id_field: Json = {}
        """This field holds the first streamed event's id. It stays empty if nothing is streamed."""

    async def send(self, index: int, events: bytes) -> None:
        for event in filter(None, map(parse_event, split_events(events))):
            self._id_field.setdefault("id", event.get("id"))
            await self._send(as_event(event | self._id_field | {"choices": _choices_at(index, event)}))

    def merge(self, replies: list[Json], samples: int) -> Json:
        choices = []
        for index, reply in enumerate(replies):
            choices += _choices_at(index, reply)
        return replies[0] | self._id_field | {"choices": choices, "usage": _total_usage(replies, samples)}


def _for_sample(fields: Json, sample: int) -> Json:
    part = fields | {"n": 1}
    seed = fields.get("seed")
    if sample and type(seed) is int:
        part["seed"] = (seed + sample) % SEED_RANGE  # With one seed, the samples would all be alike.
    return part


def _choices_at(index: int, reply: Json) -> list[Json]:
    return [choice | {"index": index} for choice in reply.get("choices") or ()]


def _total_usage(replies: list[Json], samples: int) -> Json:
    """Add up the parts' usage. A prompt counts once, as the sample that computed the most of it saw it.

    The other samples may have found in the cache what that one had just put there.
    """
    usages = [reply.get("usage") or {} for reply in replies]
    by_prompt = [usages[first : first + samples] for first in range(0, len(usages), samples)]
    coldest = [min(each, key=_cached_tokens) for each in by_prompt]
    prompt_tokens = sum(count_in(usage, "prompt_tokens") or 0 for usage in coldest)
    completion_tokens = sum(count_in(usage, "completion_tokens") or 0 for usage in usages)
    total: Json = {
        "prompt_tokens": prompt_tokens,
        "completion_tokens": completion_tokens,
        "total_tokens": prompt_tokens + completion_tokens,
    }
    for name, counted in ("prompt_tokens_details", coldest), ("completion_tokens_details", usages):
        if details := _sum_of_counts([usage.get(name) for usage in counted]):
            total[name] = details
    return total


def _cached_tokens(usage: Json) -> int:
    return count_in(usage.get("prompt_tokens_details"), "cached_tokens") or 0


def _sum_of_counts(every_details: list[Any]) -> Json:
    """Add up each count that any part has. SGLang leaves out a count of 0."""
    known = [details for details in every_details if isinstance(details, dict)]
    names = dict.fromkeys(
        name for details in known for name in details if count_in(details, name) is not None
    )
    return {name: sum(count_in(details, name) or 0 for details in known) for name in names}
