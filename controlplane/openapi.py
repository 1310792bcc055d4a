"""This module completes the OpenAPI document that Ninja generates from the routes."""

from http import HTTPStatus
from typing import Any

from ninja import NinjaAPI
from ninja.openapi.schema import OpenAPISchema

from controlplane.replies import ErrorReply, Json

_ERROR_CONTENT = {"application/json": {"schema": {"$ref": f"#/components/schemas/{ErrorReply.__name__}"}}}
_ERROR_DESCRIPTIONS: dict[int, str] = {
    HTTPStatus.BAD_REQUEST: "The body cannot be parsed, or is nested too deeply.",
    HTTPStatus.UNAUTHORIZED: "The token is missing, unknown, expired or revoked.",
    HTTPStatus.FORBIDDEN: "The token's role does not allow this.",
    HTTPStatus.NOT_FOUND: "Something that the request names does not exist.",
    HTTPStatus.CONFLICT: "The request does not suit the present state of its subject.",
    HTTPStatus.PRECONDITION_FAILED: "`If-Match` is not the current ETag.",
    HTTPStatus.REQUEST_ENTITY_TOO_LARGE: "The body is too large.",
    HTTPStatus.UNPROCESSABLE_ENTITY: "A value is wrong, or the request cannot be carried out.",
    HTTPStatus.TOO_MANY_REQUESTS: "The token has made too many requests, or the server is busy. Try again.",
    HTTPStatus.SERVICE_UNAVAILABLE: "The database does not answer, or cannot be written. Try again.",
}


class DocumentedApi(NinjaAPI):
    def get_openapi_schema(self, **options: Any) -> OpenAPISchema:
        document = super().get_openapi_schema(**options)
        for operations in document["paths"].values():
            for operation in operations.values():
                _describe_errors(operation)

        schemas = document["components"]["schemas"]
        schemas[ErrorReply.__name__] = ErrorReply.model_json_schema(mode="serialization")
        for schema in schemas.values():
            _let_a_preset_supply_required_keys(schema)
        return document


def _describe_errors(operation: Json) -> None:
    """Describe the errors that the route declares, and add those that follow from its form."""
    responses = operation["responses"]
    possible = set(responses) | _errors_implied_by(operation)
    for status, description in _ERROR_DESCRIPTIONS.items():
        if status in possible:
            responses[int(status)] = {"description": description, "content": _ERROR_CONTENT}
    operation["responses"] = dict(sorted(responses.items()))


def _errors_implied_by(operation: Json) -> set[int]:
    statuses: set[int] = {
        HTTPStatus.UNAUTHORIZED,
        HTTPStatus.FORBIDDEN,
        HTTPStatus.TOO_MANY_REQUESTS,
        HTTPStatus.SERVICE_UNAVAILABLE,
    }
    for parameter in operation["parameters"]:
        statuses.add(HTTPStatus.UNPROCESSABLE_ENTITY)
        if parameter["in"] == "path":
            statuses.add(HTTPStatus.NOT_FOUND)
    if "requestBody" in operation:
        statuses.add(HTTPStatus.BAD_REQUEST)
        statuses.add(HTTPStatus.REQUEST_ENTITY_TOO_LARGE)
        statuses.add(HTTPStatus.UNPROCESSABLE_ENTITY)
    return statuses


def _let_a_preset_supply_required_keys(schema: Json) -> None:
    """Pydantic describes a spec after its preset is expanded, but on the wire the preset's name is enough."""
    if "preset" in schema.get("properties", {}) and "required" in schema:
        required = schema.pop("required")
        schema["anyOf"] = [{"required": required}, {"required": ["preset"]}]
