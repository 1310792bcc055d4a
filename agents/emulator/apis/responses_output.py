"""The one output item of an emulated response, and the events that build it in a stream."""

from typing import NamedTuple
from uuid import uuid4

from agents.emulator.request import Completion, Json


class Event(NamedTuple):
    kind: str
    fields: Json


class TextItem:
    def __init__(self) -> None:
        self._id = f"msg_{uuid4().hex}"
        self._place = {"item_id": self._id, "output_index": 0, "content_index": 0}

    def finished(self, text: str) -> Json:
        return self._item("completed", [_text_part(text)])

    def opening_events(self) -> list[Event]:
        empty_part = _text_part("") | {"logprobs": []}
        return [
            Event("response.output_item.added", {"output_index": 0, "item": self._item("in_progress", [])}),
            Event("response.content_part.added", self._place | {"part": empty_part}),
        ]

    def delta_event(self, text: str) -> Event:
        return Event("response.output_text.delta", self._place | {"delta": text, "logprobs": []})

    def closing_events(self, text: str) -> list[Event]:
        return [
            Event("response.output_text.done", self._place | {"text": text, "logprobs": []}),
            Event("response.content_part.done", self._place | {"part": _text_part(text)}),
            Event("response.output_item.done", {"output_index": 0, "item": self.finished(text)}),
        ]

    def _item(self, status: str, content: list[Json]) -> Json:
        return {"id": self._id, "type": "message", "role": "assistant", "status": status, "content": content}


class FunctionCallItem:
    def __init__(self, name: str) -> None:
        self._name = name
        self._id = f"fc_{uuid4().hex}"
        self._call_id = f"call_{uuid4().hex}"
        self._place = {"item_id": self._id, "output_index": 0}

    def finished(self, arguments: str) -> Json:
        return self._item("completed", arguments)

    def opening_events(self) -> list[Event]:
        item = self._item("in_progress", "")
        return [Event("response.output_item.added", {"output_index": 0, "item": item})]

    def delta_event(self, arguments: str) -> Event:
        return Event("response.function_call_arguments.delta", self._place | {"delta": arguments})

    def closing_events(self, arguments: str) -> list[Event]:
        call = {"name": self._name, "arguments": arguments}
        return [
            Event("response.function_call_arguments.done", self._place | call),
            Event("response.output_item.done", {"output_index": 0, "item": self.finished(arguments)}),
        ]

    def _item(self, status: str, arguments: str) -> Json:
        return {
            "id": self._id,
            "type": "function_call",
            "call_id": self._call_id,
            "name": self._name,
            "arguments": arguments,
            "status": status,
        }


def output_item(completion: Completion) -> TextItem | FunctionCallItem:
    return FunctionCallItem(completion.tool_call.name) if completion.tool_call else TextItem()


def _text_part(text: str) -> Json:
    return {"type": "output_text", "text": text, "annotations": [], "logprobs": None}
