"""Checks a client's request body, and splits it into parts that one pair of engines can serve."""

from typing import Any

import orjson

from agents.gateway.errors import Rejection

Json = dict[str, Any]
JSON_TYPE = "application/json"
CHAT = "/v1/chat/completions"
COMPLETIONS = "/v1/completions"
MAX_BODY_BYTES = 64 * 2**20
MAX_PARTS = 64
SEED_RANGE = 2**63
_OPTION_TYPES = {"stream": bool, "stream_options": dict, "n": int}
_TRANSFER_FIELDS = (
    "kv_transfer_params",
    "ec_transfer_params",
    "kv_hints",
    "bootstrap_host",
    "bootstrap_port",
    "bootstrap_room",
    "bootstrap_pair_key",
    "decode_tp_size",
    "data_parallel_rank",
    "routed_dp_rank",
    "disagg_prefill_dp_rank",
    "rid",
)
"""A client may not set these fields. They name hosts that an engine would dial, or unique ids."""


def parse(path: str, raw: bytes) -> Json:
    """Return the body without its transfer fields, or raise a Rejection if it cannot be served."""
    try:
        body = orjson.loads(raw)
        orjson.dumps(body)  # orjson reads deeper nesting than it can write.
    except (orjson.JSONDecodeError, orjson.JSONEncodeError) as error:
        raise Rejection.saying(400, f"the body is not usable JSON: {error}") from None
    if not isinstance(body, dict):
        raise Rejection.saying(400, "the body must be a JSON object")
    _check_prompt(path, body)
    _check_options(body)
    _remove_transfer_fields(body)
    if isinstance(body.get("vllm_xargs"), dict):
        _remove_transfer_fields(body["vllm_xargs"])
    return body


def batch_prompts(path: str, body: Json) -> list[Any] | None:
    """Return the prompts of a batch, or None if there is one prompt. A list of token ids is one prompt."""
    prompt = body.get("prompt") if path == COMPLETIONS else None
    is_batch = isinstance(prompt, list) and isinstance(prompt[0], str | list)
    return prompt if is_batch else None


def split(path: str, body: Json, takes_batches: bool) -> list[Json]:
    """Return the bodies to send, in the order of their choices.

    A body that needs no split is its own only part. Each of `n` samples is a part of its own,
    because samples that share a KV transfer hang or leak.
    """
    samples = 1 if body.get("n") is None else body["n"]
    prompts = batch_prompts(path, body)
    prompt_count = len(prompts) if prompts else 1
    if not 1 <= samples * prompt_count <= MAX_PARTS:
        raise Rejection.saying(400, f"n times the number of prompts must be from 1 to {MAX_PARTS}")
    if samples == 1 and (prompts is None or takes_batches):
        return [body]
    one_prompt_bodies = [body | {"prompt": prompt} for prompt in prompts] if prompts else [body]
    return [_for_sample(each, sample) for each in one_prompt_bodies for sample in range(samples)]


def _for_sample(body: Json, sample: int) -> Json:
    part = body | {"n": 1}
    seed = body.get("seed")
    if sample and type(seed) is int:
        part["seed"] = (seed + sample) % SEED_RANGE  # With one seed, the samples would all be alike.
    return part


def _check_prompt(path: str, body: Json) -> None:
    field = "messages" if path == CHAT else "prompt"
    allowed_types = (list,) if path == CHAT else (str, list)
    if not isinstance(body.get(field), allowed_types) or body[field] == []:
        raise Rejection.saying(400, f"{field} is missing, empty, or of the wrong type")


def _check_options(body: Json) -> None:
    for name, expected_type in _OPTION_TYPES.items():
        if body.get(name) is not None and type(body[name]) is not expected_type:
            raise Rejection.saying(400, f"{name} is of the wrong type")
    if body.get("use_beam_search") or body.get("best_of") not in (None, 1):
        raise Rejection.saying(400, "beam search and best_of cannot be divided between prefill and decode")


def _remove_transfer_fields(fields: Json) -> None:
    for name in _TRANSFER_FIELDS:
        fields.pop(name, None)
