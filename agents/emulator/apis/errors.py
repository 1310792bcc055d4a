"""The formats in which each engine gives errors on its OpenAI routes."""

from http import HTTPStatus

from aiohttp import web

from agents.emulator.apis.base import json_response
from agents.emulator.refusal import RefusalError, Stage
from agents.emulator.request import Json


def vllm_error_type(refusal: RefusalError) -> str:
    if refusal.stage is Stage.SCHEMA or refusal.status == HTTPStatus.SERVICE_UNAVAILABLE:
        return refusal.status.phrase
    return refusal.status.phrase.replace(" ", "").removesuffix("Error") + "Error"


def vllm_error(refusal: RefusalError) -> web.Response:
    return json_response({"error": error_fields(refusal, vllm_error_type(refusal))}, refusal.status)


def sglang_error(refusal: RefusalError) -> web.Response:
    """Return SGLang's flat error, which has no key `error`."""
    if refusal.stage is Stage.SCHEMA:
        kind = refusal.status.phrase
    elif refusal.status == HTTPStatus.BAD_REQUEST:
        kind = "BadRequestError"
    else:
        kind = str(refusal.status.value)
    return json_response({"object": "error"} | error_fields(refusal, kind), refusal.status)


def sglang_stream_error(refusal: RefusalError) -> Json:
    return {"error": {"object": "error"} | error_fields(refusal, refusal.status.name)}


def error_fields(refusal: RefusalError, kind: str) -> Json:
    return {"message": refusal.message, "type": kind, "param": refusal.param, "code": refusal.status.value}
