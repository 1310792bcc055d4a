"""A choice is a row of a plan or an option of an advice. A URL names it by its result and its position."""

from typing import Any, NamedTuple

from controlplane.access.actors import Actor
from controlplane.whatif import services as simulations
from dashboard.query import whole_number
from twin.errors import InputError


class Choice(NamedTuple):
    label: str
    scenario: dict[str, Any]


def read_choice(actor: Actor, number: str, position: str) -> Choice:
    result = simulations.read_result(actor, whole_number(number))
    choices = getattr(result, "choices", [])
    if whole_number(position) >= len(choices):
        raise InputError(f"simulation {number} has no such choice")
    return Choice(*choices[whole_number(position)])
