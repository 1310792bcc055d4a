"""YAML and JSON as users type it: whole documents, and `key=value`."""

from typing import Any

import orjson
import yaml

from twin.errors import InputError
from twin.io.limits import MAX_DEPTH, require_within_limits

MAX_CHARS = 2**20


def parse_text(text: str, where: str, as_json: bool = False) -> Any:
    if len(text) > MAX_CHARS:
        raise InputError(f"{where} is over {MAX_CHARS:,} characters, too long for a description")
    try:
        data = orjson.loads(text) if as_json else yaml.safe_load(text)
    except RecursionError:
        raise InputError(f"{where} is nested too deeply") from None
    except (yaml.YAMLError, ValueError) as error:
        raise InputError(f"{where} does not parse: {' '.join(str(error).split())}") from None
    return require_within_limits(data, where)


def parse_mapping(text: str, where: str, as_json: bool = False) -> dict[str, Any]:
    if not isinstance(data := parse_text(text, where, as_json), dict):
        raise InputError(f"{where} must hold a mapping of keys to values")
    return data


def parse_setting(setting: str, option: str = "--set", many: bool = False) -> tuple[str, Any]:
    """A dotted key and its value; with `many`, its list of values, which commas divide."""
    key, equals, text = setting.partition("=")
    if not equals or not all(parts := key.strip().split(".")) or len(parts) > MAX_DEPTH:
        example = "workload.agents=256,512" if many else "workload.agents=512"
        raise InputError(f"{option} {setting:.200}: write it as KEY=VALUE, as in {example}")
    return key.strip(), parse_text(
        f"[{text.strip().removeprefix('[').removesuffix(']')}]" if many else text, f"{option} {key}"
    )
