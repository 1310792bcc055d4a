"""What an emulated model says: filler text, or the arguments of the tool call that the request forces."""

from collections.abc import AsyncIterator
from typing import NamedTuple

import orjson

from agents.emulator.request import Completion
from agents.emulator.template import call_text

TOKEN = "tok "


class Piece(NamedTuple):
    """One decode step adds this to the answer."""

    text: str
    """This is filler text, or a part of the tool call's arguments."""
    tokens: range
    """The piece has these places among the answer's tokens."""

    @property
    def is_first(self) -> bool:
        return self.tokens.start == 0


def piece_of(completion: Completion, tokens: range) -> Piece:
    if completion.tool_call is None:
        return Piece(TOKEN * len(tokens), tokens)
    # The arguments are spread evenly over the tokens, so that they are whole at any limit.
    arguments = orjson.dumps(completion.tool_call.arguments).decode()
    start = len(arguments) * tokens.start // completion.output_tokens
    end = len(arguments) * tokens.stop // completion.output_tokens
    return Piece(arguments[start:end], tokens)


async def joined(pieces: AsyncIterator[Piece]) -> str:
    return "".join([piece.text async for piece in pieces])


def rendered_answer(completion: Completion) -> str:
    """Return the answer as the template renders it in the next turn's prompt."""
    if completion.tool_call:
        return call_text(completion.tool_call)
    return TOKEN * completion.output_tokens
