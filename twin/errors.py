"""The one exception that blames the input, not the program."""

from pydantic import ValidationError


class InputError(ValueError):
    """Its message names what is wrong and how to mend it, and is shown to the user as it is."""


def explain(error: ValidationError) -> str:
    """Word a validation failure as `dotted.key: what is wrong`."""
    problems = []
    for problem in error.errors()[:3]:
        text = problem["msg"].removeprefix("Value error, ")
        if problem["type"] != "value_error" and isinstance(problem["input"], str | int | float):
            text += f" (got {problem['input']!r:.60})"
        key = ".".join(map(str, problem["loc"]))
        problems.append(f"{key}: {text}" if key else text)
    return "; ".join(problems)
