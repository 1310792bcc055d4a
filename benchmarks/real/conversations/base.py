"""The course of a conversation is the same in every API."""

import time
from abc import ABC, abstractmethod
from collections.abc import Iterator
from typing import Any, NamedTuple

from benchmarks.real.conversations.clients import Clients
from benchmarks.real.conversations.task import Task

MAX_CALL_TOKENS = 128
"""A call has fewer characters than this, so the limit never cuts one short."""
ANSWER_TOKENS = 16
"""Random weights hardly ever end an answer, so this limit does."""


class ToolCall(NamedTuple):
    name: str
    path: str


class Turn(NamedTuple):
    text: str
    calls: list[ToolCall]
    prompt_tokens: int
    """This count includes the cached tokens."""
    cached_tokens: int
    output_tokens: int


class Conversation(ABC):
    """A subclass keeps the history in its API's form. Decoding is greedy, unless `fields` say otherwise."""

    def __init__(self, task: Task, stream: bool, **fields: object) -> None:
        """Every request's body gets the `fields`, which the client need not know."""
        self.task = task
        self.stream = stream
        self.fields = {"temperature": 0} | fields
        self.history: list[Any] = [{"role": "user", "content": task.question}]

    def turns(self, clients: Clients, tool_calls: int, tool_s: float = 0) -> Iterator[Turn]:
        """Yield a turn for each call of a tool, which takes `tool_s`, and then the turn with the answer."""
        for _ in range(tool_calls):
            turn = self.take_turn(clients, must_call=True)
            assert turn.calls, f"The model called no tool, but said {turn.text!r}."
            yield turn
            time.sleep(tool_s)
        yield self.take_turn(clients, must_call=False)

    @abstractmethod
    def prompt(self) -> dict[str, Any]:
        """Return those fields of the next request from which the engine makes the prompt."""

    @abstractmethod
    def take_turn(self, clients: Clients, must_call: bool) -> Turn:
        """Send the history, and add to it the reply and the results of the reply's calls."""


def token_limit(must_call: bool) -> int:
    return MAX_CALL_TOKENS if must_call else ANSWER_TOKENS
