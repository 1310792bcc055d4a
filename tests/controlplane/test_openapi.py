"""The OpenAPI document describes every reply. tests/e2e/test_api_surface.py holds real replies against it."""

import json
import re

import pytest
from django.test import Client

ERROR = {"application/json": {"schema": {"$ref": "#/components/schemas/ErrorReply"}}}


@pytest.fixture(scope="module")
def document():
    return Client().get("/api/v1/openapi.json").json()


@pytest.fixture(scope="module")
def responses(document):
    """Map each operation's label to its responses."""
    return {
        f"{method.upper()} {path}": operation["responses"]
        for path, operations in document["paths"].items()
        for method, operation in operations.items()
    }


def names_its_fields(schema, document):
    """Return whether a schema is a model with named fields, or a choice of such models."""
    if "$ref" in schema:
        name = schema["$ref"].removeprefix("#/components/schemas/")
        return names_its_fields(document["components"]["schemas"][name], document)
    if "properties" not in schema:
        return "anyOf" in schema and all(names_its_fields(choice, document) for choice in schema["anyOf"])
    if "items" in schema["properties"]:
        return names_its_fields(schema["properties"]["items"]["items"], document)
    return bool(schema["properties"])


def test_every_operation_declares_a_typed_reply(document, responses):
    untyped = []
    for label, by_status in responses.items():
        [success] = [status for status in by_status if status.startswith("2")]
        content = by_status[success].get("content", {})
        schema = content.get("application/json", {}).get("schema", {})
        is_a_file = content == {"application/zip": {"schema": {"type": "string", "format": "binary"}}}
        if success != "204" and not is_a_file and not names_its_fields(schema, document):
            untyped.append(label)
    assert responses
    assert untyped == []


def test_every_operation_declares_its_errors_in_the_one_shape(responses):
    for label, by_status in responses.items():
        errors = {status: reply for status, reply in by_status.items() if not status.startswith("2")}
        assert {"401", "403", "429", "503"} <= errors.keys(), label
        assert "404" in errors or "{" not in label, label
        assert all(reply["content"] == ERROR for reply in errors.values()), label


def test_every_reference_leads_to_a_schema(document):
    referenced = set(re.findall(r'"#/components/schemas/([^"]+)"', json.dumps(document)))
    assert referenced <= document["components"]["schemas"].keys()
