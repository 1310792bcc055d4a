"""Each app's `schemas.py` builds its typed replies from these parts.

A service returns a `Reply`, and its route names the same class in `response=`, so the OpenAPI document
describes what is really sent. This module needs no Django, so the command line can read replies too.
"""

from dataclasses import dataclass
from typing import Annotated, Any, TypeVar

from pydantic import BaseModel, ConfigDict, Field, GetJsonSchemaHandler, TypeAdapter
from pydantic.json_schema import JsonSchemaValue
from pydantic_core import CoreSchema

T = TypeVar("T")
Json = dict[str, Any]


class Reply(BaseModel):
    """A reply's JSON has every field, in the order declared, unless the field is `Omittable`."""

    model_config = ConfigDict(
        frozen=True,
        defer_build=True,
        use_attribute_docstrings=True,
        json_schema_serialization_defaults_required=True,
    )


def _is_none(value: object) -> bool:
    return value is None


Omittable = Annotated[T | None, Field(exclude_if=_is_none)]
"""A field of this type is left out of the JSON while it is None."""


@dataclass(frozen=True)
class DescribedAs:
    """`Annotated[Json, DescribedAs(Policy)]` is JSON that is sent as it was stored, and documented as a spec.

    Parsing such JSON would spell out its presets, and the reply would no longer be what the user wrote.
    """

    spec: type[BaseModel]

    def __get_pydantic_json_schema__(self, _: CoreSchema, handler: GetJsonSchemaHandler) -> JsonSchemaValue:
        return handler(TypeAdapter(self.spec).core_schema)


class ErrorReply(Reply):
    """Every error has this one shape."""

    detail: str
    """The sentence says what is wrong, and how to mend it."""
