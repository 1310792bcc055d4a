"""Samples are read here several times as fast as Pydantic reads them.

Each model of `sample.py` gets a msgspec struct with the same fields and limits, so those are declared only
once. A struct reads like its model, and has `model_copy`, but none of the model's other methods. It accepts
less than the model does. Whatever it declines goes to Pydantic, which accepts it or says what is wrong.
"""

import zlib
from contextlib import suppress
from functools import cache, reduce
from operator import or_
from types import NoneType, UnionType
from typing import Annotated, Any, Literal, NamedTuple, Self, Union, cast, get_args, get_origin

import msgspec
from pydantic import BaseModel
from pydantic.fields import FieldInfo

from twin.specs.messages import MAX_BATCH
from twin.specs.sample import Sample, deflate

_LEFT_TO_PYDANTIC = ("pods", "placed")
"""Few samples have these fields, whose readers need real models."""
_LIMITS = ("ge", "gt", "le", "lt", "min_length", "max_length", "pattern")
_LARGEST_INTEGER_LIMIT = 2**63 - 1
"""msgspec takes no larger limit on an integer."""


class PackedSample(NamedTuple):
    sample: Sample
    packed: bytes


class _Struct(msgspec.Struct, forbid_unknown_fields=True, gc=False):
    def model_copy(self, *, update: dict[str, Any]) -> Self:
        return msgspec.structs.replace(self, **update)


class _Samples(msgspec.Struct, forbid_unknown_fields=True):
    """This is the message `Samples`, with each sample still as its JSON."""

    type: Literal["samples"]
    samples: Annotated[list[msgspec.Raw], msgspec.Meta(min_length=1, max_length=MAX_BATCH)]


_MESSAGE_DECODER = msgspec.json.Decoder(_Samples)
_BEFORE_SAMPLES = '{"type":"samples","samples":['
_AFTER_SAMPLES = "]}"
_DECLINED = (msgspec.DecodeError, RecursionError)


def read_message(text: str) -> list[PackedSample] | None:
    """Return the samples of an agent's message, or None if Pydantic must read that message."""
    decode = _sample_decoder(checks_limits=True).decode
    if text.startswith(_BEFORE_SAMPLES) and text.endswith(_AFTER_SAMPLES):
        with suppress(*_DECLINED):  # Nearly every message has one sample, and then needs no splitting.
            only = text[len(_BEFORE_SAMPLES) : -len(_AFTER_SAMPLES)].encode()
            return [PackedSample(decode(only), deflate(only))]
    try:
        message = _MESSAGE_DECODER.decode(text)
        return [PackedSample(decode(json), deflate(bytes(json))) for json in message.samples]
    except _DECLINED:
        return None


def unpack(packed: bytes | memoryview) -> Sample:
    """Return what reads like `Sample.unpack(packed)`, for a sample that was checked before it was stored."""
    json = zlib.decompress(packed)
    try:
        return _sample_decoder(checks_limits=False).decode(json)
    except _DECLINED:
        return Sample.model_validate_json(json)


@cache
def _sample_decoder(checks_limits: bool) -> msgspec.json.Decoder[Sample]:
    return cast(msgspec.json.Decoder[Sample], msgspec.json.Decoder(_struct_of(Sample, checks_limits)))


@cache
def _struct_of(model: type[BaseModel], checks_limits: bool) -> type[msgspec.Struct]:
    decorators = model.__pydantic_decorators__
    if decorators.field_validators or decorators.model_validators:
        raise TypeError(f"{model.__name__} has a validator, so list its field in _LEFT_TO_PYDANTIC")
    fields: list[Any] = []
    for name, field in model.model_fields.items():
        annotation = None
        if name not in _LEFT_TO_PYDANTIC:
            # The interval sets the length of loops, so it is checked even in a stored sample.
            is_checked = checks_limits or name == "interval_s"
            annotation = _translated(field.annotation, field.metadata, is_checked)
        fields.append((name, annotation) if field.is_required() else (name, annotation, field.default))
    return msgspec.defstruct(model.__name__, fields, bases=(_Struct,), kw_only=True)


def _translated(annotation: Any, metadata: list[Any], checks_limits: bool) -> Any:
    """Return a Pydantic annotation, with the limits in its metadata, as msgspec wants it."""
    origin = get_origin(annotation)
    arguments = get_args(annotation)
    if annotation is NoneType:
        return annotation
    if origin is Annotated:
        return _translated(arguments[0], [*arguments[1:], *metadata], checks_limits)
    if origin in (Union, UnionType):
        return reduce(or_, [_translated(each, metadata, checks_limits) for each in arguments])
    if origin in (list, dict, tuple):
        annotation = origin[tuple(_translated(each, [], checks_limits) for each in arguments)]
    elif isinstance(annotation, type) and issubclass(annotation, BaseModel):
        annotation = _struct_of(annotation, checks_limits)
    limits = _limits_in(metadata) if checks_limits else {}
    if annotation is int and "lt" in limits:
        limits["lt"] = min(limits["lt"], _LARGEST_INTEGER_LIMIT)
    if "pattern" in limits:
        # In Python's patterns, unlike Pydantic's, a `$` also matches before a last newline.
        limits["pattern"] = limits["pattern"].removesuffix("$") + r"\Z"
    return Annotated[annotation, msgspec.Meta(**limits)] if limits else annotation


def _limits_in(metadata: list[Any]) -> dict[str, Any]:
    limits: dict[str, Any] = {}
    for item in metadata:
        if isinstance(item, FieldInfo):
            limits |= _limits_in(item.metadata)
        else:
            limits |= {name: getattr(item, name) for name in _LIMITS if getattr(item, name, None) is not None}
    return limits
