"""The exception for bad input, and Pydantic's errors reworded for the person who wrote that input."""

import re
from collections.abc import Iterable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from typing import Any, NamedTuple, TypeVar

from pydantic import BaseModel, ValidationError

M = TypeVar("M", bound=BaseModel)
Labels = Mapping[str, str]
"""Each dotted key, written without the positions in lists, maps to the flag or the field that gives it.

An empty label stands for a key that the user never sees, such as the one that holds a whole form.
"""

MAX_PROBLEMS_SHOWN = 3
_RULE_BY_PATTERN: dict[str, str] = {}
_SMALLEST_POSITIVE = 1e-9
"""A `Positive` is at least this, which a user need only know as "greater than 0"."""
_MUST_BE = "must be "
_ADDED_BY_PYDANTIC = re.compile(r"str|int|float|bool|constrained-\w+|[\w-]*\[.*\]")
"""A problem's location also names the member of a union that was tried, or says `[key]`."""

_RULE_BY_KIND = {
    "missing": "must be given",
    "extra_forbidden": "is not a known key",
    "greater_than": "must be greater than {gt}",
    "greater_than_equal": "must be at least {ge}",
    "less_than": "must be less than {lt}",
    "less_than_equal": "must be at most {le}",
    "multiple_of": "must be a multiple of {multiple_of}",
    "finite_number": "must be a finite number",
    "int_parsing_size": "is too large",
    "too_long": "has too many values; give at most {max_length}",
    "too_short": "has too few values; give at least {min_length}",
    "string_too_long": "must have at most {max_length} characters",
    "string_too_short": "must have at least {min_length} characters",
    "string_pattern_mismatch": "has a character or a form that is not allowed",
    "literal_error": "must be {expected}",
    "enum": "must be {expected}",
    "union_tag_invalid": "{discriminator} must be one of {expected_tags}, not {tag!r:.60}",
    "union_tag_not_found": "{discriminator} must be given",
    "json_invalid": "is not valid JSON: {error}",
    "invalid_key": "must be a name, as keys are text",
    "none_required": "must be left out",
    "string_unicode": "has a character that is not valid Unicode",
    "string_not_ascii": "must have only ASCII characters",
    "recursion_loop": "is nested too deeply",
    "recursion_depth_exceeded": "is nested too deeply",
    "missing_argument": "must be given",
    "unexpected_keyword_argument": "is not a known key",
    "unexpected_positional_argument": "is one value too many",
    "frozen_set_type": "must be a list",
    "timezone_aware": "must name its time zone",
    "timezone_naive": "must not name a time zone",
}
_RULE_BY_TYPE = {
    "int": "must be a whole number",
    "float": "must be a number",
    "bool": "must be true or false",
    "string": "must be text",
    "list": "must be a list",
    "tuple": "must be a list",
    "set": "must be a list",
    "arguments": "must be a list",
    "named": "must be a list",
    "dict": "must be a mapping of keys to values",
    "mapping": "must be a mapping of keys to values",
    "dataclass": "must be a mapping of keys to values",
    "model": "must be a mapping of keys to values",
    "datetime": "must be a time such as 2023-11-16 18:15:46",
    "date": "must be a date such as 2023-11-16",
    "path": "must be the path of a file or a folder",
    "url": "must be an address such as https://example.com",
    "ip": "must be an IP address or network",
}
"""Pydantic's other kinds of problem begin with the type that was expected, as `int_parsing` does."""


class InputError(ValueError):
    """The input is at fault, not the program. The user sees the message, which names the cause and mend."""


class Problem(NamedTuple):
    """A problem is what is wrong with one value."""

    location: tuple[str | int, ...]
    """These keys and positions in lists lead to the value."""
    text: str

    def named_by(self, labels: Labels) -> "Problem | None":
        """Return the problem with a label for the longest start of its location that has one, or None."""
        keys = [part for part in self.location if isinstance(part, str)]
        for length in range(len(keys), 0, -1):
            label = labels.get(".".join(keys[:length]))
            if label is not None:
                inner_key = ".".join(keys[length:])
                return Problem((", ".join(filter(None, [label, inner_key])),), self.text)
        return None

    def __str__(self) -> str:
        key = ".".join(map(str, self.location))
        return f"{key}: {self.text}" if key else self.text


class InvalidValues(InputError):
    """Validation found these problems. The message names each by its dotted key, after the source."""

    def __init__(self, problems: Sequence[Problem], source: str = "") -> None:
        super().__init__(problems, source)
        self.problems = problems
        self.source = source

    def __str__(self) -> str:
        message = _joined(self.problems)
        return f"{self.source}: {message}" if self.source else message


@contextmanager
def labelled(labels: Labels) -> Iterator[None]:
    """Make a refusal in the block name what the user filled in, such as a flag or a field, and not its key.

    With `{"plan.offers.gpu_hour": "Price"}`, a problem at `plan.offers.0.gpu_hour` is one of `Price`.
    """
    try:
        yield
    except InvalidValues as error:
        named = [problem.named_by(labels) for problem in error.problems]
        problems = [new or old for new, old in zip(named, error.problems, strict=True)]
        raise InvalidValues(problems, "" if all(named) else error.source) from None


def explained_pattern(pattern: str, rule: str) -> str:
    """Return the pattern for a field. A value that does not match it is refused with the rule instead."""
    _RULE_BY_PATTERN[pattern] = rule
    return pattern


def validated(spec: type[M], data: Any, source: object = None) -> M:
    """Return the data as a `spec`, or raise an InputError that begins with `source`, if one is given."""
    try:
        return spec.model_validate(data)
    except ValidationError as error:
        raise InvalidValues(_problems_of(error.errors()), str(source or "")) from None


def explain(error: ValidationError) -> str:
    return explain_problems(error.errors())


def explain_problems(problems: Iterable[Mapping[str, Any]]) -> str:
    """Return the first few of Pydantic's problems, each as `dotted.key: what is wrong`."""
    return _joined(_problems_of(problems))


def _joined(problems: Iterable[Problem]) -> str:
    distinct = list(dict.fromkeys(map(str, problems)))
    return "; ".join(distinct[:MAX_PROBLEMS_SHOWN])


def _problems_of(details: Iterable[Mapping[str, Any]]) -> list[Problem]:
    problems: list[Problem] = []
    for detail in details:
        location = tuple(part for part in detail["loc"] if not _ADDED_BY_PYDANTIC.fullmatch(str(part)))
        # A default that depends on a wrong key is reported too, and so is a list that lost a wrong item.
        lost_an_item = detail["type"] == "too_short" and any(
            problem.location[: len(location)] == location for problem in problems
        )
        if detail["type"] == "default_factory_not_called" or lost_an_item:
            continue
        problem = Problem(location, _text_of(detail))
        if problems and _are_alternatives(problems[-1], problem, detail):
            problem = _either(problems.pop(), problem)
        problems.append(problem)
    return problems


def _are_alternatives(first: Problem, second: Problem, second_detail: Mapping[str, Any]) -> bool:
    """Tell whether two problems are those of one value that may be of either of two types."""
    is_of_a_union = len(second_detail["loc"]) > len(second.location) and "[key]" not in second_detail["loc"]
    both_name_a_type = first.text.startswith(_MUST_BE) and second.text.startswith(_MUST_BE)
    return is_of_a_union and both_name_a_type and first.location == second.location and first != second


def _either(first: Problem, second: Problem) -> Problem:
    first_rule, _, _ = first.text.partition(" (got ")
    return Problem(first.location, f"{first_rule}, or {second.text.removeprefix(_MUST_BE)}")


def _text_of(detail: Mapping[str, Any]) -> str:
    if detail["type"] == "value_error":  # The message is our own.
        return str(detail["msg"]).removeprefix("Value error, ")
    rule = _rule_of(detail["type"], detail.get("ctx", {}))
    if isinstance(detail.get("input"), str | int | float):
        return f"{rule} (got {detail['input']!r:.60})"
    return rule


def _rule_of(kind: str, context: Mapping[str, Any]) -> str:
    if context.get("pattern") in _RULE_BY_PATTERN:
        return _RULE_BY_PATTERN[context["pattern"]]
    if context.get("ge") == _SMALLEST_POSITIVE:
        return "must be greater than 0"
    if kind in _RULE_BY_KIND:
        return _RULE_BY_KIND[kind].format_map({key: _readable(value) for key, value in context.items()})
    expected_type, _, _ = kind.partition("_")
    return _RULE_BY_TYPE.get(expected_type, "is not valid")


def _readable(value: Any) -> Any:
    """Return a limit as people write it."""
    if isinstance(value, int | float):
        return f"{value:,.12g}"
    return value
