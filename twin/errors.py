"""The exception for bad input, and Pydantic's errors reworded for the person who wrote that input."""

from collections.abc import Iterable, Mapping
from itertools import islice
from typing import Any, TypeVar

from pydantic import BaseModel, ValidationError

M = TypeVar("M", bound=BaseModel)

MAX_PROBLEMS_SHOWN = 3
_RULE_BY_PATTERN: dict[str, str] = {}


class InputError(ValueError):
    """The input is at fault, not the program. The user sees the message, which names the cause and mend."""


def explained_pattern(pattern: str, rule: str) -> str:
    """Return the pattern for a field. A value that does not match it is refused with the rule instead."""
    _RULE_BY_PATTERN[pattern] = rule
    return pattern


def validated(spec: type[M], data: Any, source: object = None) -> M:
    """Return the data as a `spec`, or raise an InputError that begins with `source`, if one is given."""
    try:
        return spec.model_validate(data)
    except ValidationError as error:
        message = explain(error)
        raise InputError(f"{source}: {message}" if source else message) from None


def explain(error: ValidationError) -> str:
    return explain_problems(error.errors())


def explain_problems(problems: Iterable[Mapping[str, Any]]) -> str:
    """Return the first few of Pydantic's problems, each as `dotted.key: what is wrong`."""
    # A default that depends on another key is reported too when that key is wrong, which is no news.
    causes = (problem for problem in problems if problem["type"] != "default_factory_not_called")
    return "; ".join(_explain_problem(problem) for problem in islice(causes, MAX_PROBLEMS_SHOWN))


def _explain_problem(problem: Mapping[str, Any]) -> str:
    text: str = problem["msg"].removeprefix("Value error, ")
    # A `Positive` is at least 1e-9, which a user need only know as "greater than 0".
    text = text.replace("or equal to 0.000000001", "0")
    if problem["type"] == "string_pattern_mismatch":
        text = _RULE_BY_PATTERN.get(problem["ctx"]["pattern"], text)
    is_our_own_message = problem["type"] == "value_error"
    if not is_our_own_message and isinstance(problem.get("input"), str | int | float):
        text += f" (got {problem['input']!r:.60})"
    key = ".".join(str(part) for part in problem["loc"])
    return f"{key}: {text}" if key else text
