"""Parses YAML and JSON as users type it: whole documents, and `key=value` settings."""

from pathlib import Path
from typing import Any

import orjson
import yaml

from twin.errors import InputError
from twin.io.limits import MAX_DEPTH, require_within_limits

MAX_CHARS = 2**20


def read_text(path: Path, max_chars: int = MAX_CHARS) -> str:
    try:
        with path.open(encoding="utf-8-sig") as file:
            text = file.read(max_chars + 1)
    except UnicodeDecodeError:
        raise InputError(f"{path} is not UTF-8 text; save it as UTF-8") from None
    except OSError as error:
        raise InputError(f"cannot read {path}: {error.strerror}") from None
    if len(text) > max_chars:
        raise InputError(f"{path} is over {max_chars:,} characters, too long for a description")
    return text


def parse_text(text: str, where: str, as_json: bool = False) -> Any:
    """Parse YAML, or JSON with `as_json`. An error's message calls the text `where`."""
    if len(text) > MAX_CHARS:
        raise InputError(f"{where} is over {MAX_CHARS:,} characters, too long for a description")
    try:
        data = orjson.loads(text) if as_json else yaml.safe_load(text)
    except RecursionError:
        raise InputError(f"{where} is nested too deeply") from None
    except yaml.MarkedYAMLError as error:
        raise InputError(f"{where} does not parse: {_yaml_problem(error)}") from None
    except (yaml.YAMLError, ValueError) as error:
        reason_on_one_line = " ".join(str(error).split())
        raise InputError(f"{where} does not parse: {reason_on_one_line}") from None
    return require_within_limits(data, where)


def _yaml_problem(error: yaml.MarkedYAMLError) -> str:
    """Say where the YAML goes wrong and what to look for. The parser's own words name its inner tokens."""
    hint = "check the indentation, and that each bracket and quote is closed"
    if isinstance(error, yaml.constructor.ConstructorError):
        hint = "only plain keys and values are allowed"
    mark = error.problem_mark or error.context_mark
    if mark is None:
        return hint
    return f"it is not valid YAML at line {mark.line + 1}, column {mark.column + 1}; {hint}"


def parse_mapping(text: str, where: str, as_json: bool = False) -> dict[str, Any]:
    data = parse_text(text, where, as_json)
    if not isinstance(data, dict):
        raise InputError(f"{where} must hold a mapping of keys to values")
    return data


def parse_setting(setting: str, option: str = "--set", many: bool = False) -> tuple[str, Any]:
    """Return the dotted key and the value of `a.b=value`. With `many`, `a.b=1,2` gives a list of values."""
    key, equals_sign, value_text = setting.partition("=")
    key_parts = key.strip().split(".")
    if not equals_sign or "" in key_parts or len(key_parts) > MAX_DEPTH:
        example = "workload.agents=256,512" if many else "workload.agents=512"
        raise InputError(f"{option} {setting:.200}: write it as KEY=VALUE, as in {example}")
    if many:
        items_text = value_text.strip().removeprefix("[").removesuffix("]")
        value_text = f"[{items_text}]"
    return key.strip(), parse_text(value_text, f"{option} {key}")
