"""Parses YAML and JSON as users type it: whole documents, and `key=value` settings."""

from pathlib import Path
from typing import Any

import orjson

from twin.errors import InputError
from twin.io.limits import MAX_DEPTH, require_within_limits
from twin.io.yaml_documents import load_yaml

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
    if not as_json:
        return load_yaml(text, where)
    try:
        data = orjson.loads(text)
    except orjson.JSONDecodeError as error:
        raise InputError(f"{where} does not parse: {error}") from None
    return require_within_limits(data, where)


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
