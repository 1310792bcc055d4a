"""A client's request body. Only the few fields that the gateway reads are parsed.

The others, the prompt among them, stay as the bytes that the client sent. So a body is held once, however
many engines are sent it.
"""

from dataclasses import dataclass
from typing import Any, Self, TypeVar

import msgspec
from msgspec import Raw

from agents.gateway.errors import Rejection
from agents.gateway.http_client import Piece

Json = dict[str, Any]
T = TypeVar("T")
JSON_TYPE = "application/json"
MAX_BODY_BYTES = 64 * 2**20
MAX_CONTAINERS = 500_000
MAX_COMMAS = 4_000_000
"""These two bound the memory that parsing takes. A prompt of a million tokens is within both."""
MAX_FIELDS = 1000
MAX_READ_FIELD_BYTES = 2**16
LONG_FIELD_BYTES = 2**12
"""A field of this length is sent straight from the client's body. A shorter one is quicker to copy."""
_READ_FIELDS = frozenset(
    {
        *("model", "stream", "stream_options", "n", "seed", "priority", "use_beam_search", "best_of"),
        *("max_tokens", "max_completion_tokens", "max_output_tokens", "min_tokens", "vllm_xargs"),
        *("echo", "logprobs", "top_logprobs", "prompt_logprobs", "tool_choice", "stop_sequences"),
        *("previous_response_id", "store", "background", "request_id"),
    }
)
_FIELD_TYPES = {"model": str, "stream": bool, "stream_options": dict, "n": int, "previous_response_id": str}
_TRANSFER_FIELDS = frozenset(
    {
        *("kv_transfer_params", "ec_transfer_params", "kv_hints", "decode_tp_size", "rid"),
        *("bootstrap_host", "bootstrap_port", "bootstrap_room", "bootstrap_pair_key"),
        *("data_parallel_rank", "routed_dp_rank", "disagg_prefill_dp_rank"),
    }
)
"""A client may not set these fields. They name hosts that an engine would dial, or unique ids."""
_OBJECT_DECODER = msgspec.json.Decoder(dict[str, Raw])
ANY_DECODER = msgspec.json.Decoder()
encode = msgspec.json.Encoder().encode


@dataclass(slots=True)
class Body:
    fields: Json
    """The gateway reads or sets these fields."""
    unread: dict[str, Raw]

    @classmethod
    def parse(cls, data: bytes | bytearray) -> Self:
        """Return the body without its transfer fields, or raise a Rejection that says what is wrong."""
        _check_size(data)
        members = decode(_OBJECT_DECODER, data, "the body must be a JSON object")
        if len(members) > MAX_FIELDS:
            raise Rejection(400, f"the body has over {MAX_FIELDS:,} fields")
        body = cls({}, {})
        for name, value in members.items():
            if name in _READ_FIELDS:
                body.fields[name] = _read_field(name, value)
            elif name not in _TRANSFER_FIELDS:
                body.unread[name] = value
        extra_arguments = body.fields.get("vllm_xargs")
        if isinstance(extra_arguments, dict):
            for name in _TRANSFER_FIELDS:
                extra_arguments.pop(name, None)
        return body

    def encoded_with(self, fields: Json) -> list[Piece]:
        """Return the JSON of the body with these fields in place of the ones that were read."""
        short_fields = dict(fields)
        long_members: list[Piece] = []
        for name, value in self.unread.items():
            if len(value) < LONG_FIELD_BYTES:
                short_fields[name] = value
            else:
                long_members += [b",%s:" % encode(name), memoryview(value)]
        if not long_members:
            return [encode(short_fields)]
        if not short_fields:
            return [b"{", long_members[0][1:], *long_members[1:], b"}"]
        return [encode(short_fields).removesuffix(b"}"), *long_members, b"}"]


def decode(decoder: msgspec.json.Decoder[T], data: bytes | bytearray | Raw, if_mistyped: str = "") -> T:
    """Parse some of a client's JSON, or raise a Rejection. `if_mistyped` says what the decoder expects."""
    try:
        return decoder.decode(data)
    except msgspec.ValidationError as error:
        raise Rejection(400, if_mistyped or f"the body is not usable JSON: {error}") from None
    except (msgspec.DecodeError, UnicodeDecodeError) as error:
        raise Rejection(400, f"the body is not usable JSON: {error}") from None
    except RecursionError:
        raise Rejection(400, "the body is not usable JSON: it is nested too deeply") from None


def object_in(data: bytes | bytearray) -> Json | None:
    """Parse some of an engine's JSON. Return None if it is anything but an object."""
    try:
        value = ANY_DECODER.decode(data)
    except (msgspec.DecodeError, UnicodeDecodeError):
        return None
    return value if isinstance(value, dict) else None


def _check_size(data: bytes | bytearray) -> None:
    if len(data) <= MAX_CONTAINERS:
        return
    if data.count(b"{") + data.count(b"[") > MAX_CONTAINERS or data.count(b",") > MAX_COMMAS:
        limits = f"{MAX_CONTAINERS:,} opening brackets or {MAX_COMMAS:,} commas"
        raise Rejection(413, f"the body has more than {limits}, which is more than any prompt needs")


def _read_field(name: str, value: Raw) -> Any:
    if len(value) > MAX_READ_FIELD_BYTES:
        raise Rejection(400, f"{name} is longer than {MAX_READ_FIELD_BYTES:,} bytes")
    decoded = decode(ANY_DECODER, value)
    if decoded is not None and name in _FIELD_TYPES and type(decoded) is not _FIELD_TYPES[name]:
        raise Rejection(400, f"{name} is of the wrong type")
    return decoded
