"""Checks an opensm.conf by reading it as OpenSM does, which silently ignores much that looks right."""

import re
from dataclasses import dataclass, field
from pathlib import Path

from twin.errors import InputError
from twin.io.text import MAX_CHARS

PORT_KINDS = ("ca", "sw0", "swe", "rtr")
"""Each kind of port may have its own form of a QoS option, such as `qos_ca_max_vls`, which then wins."""

_UNSET_TABLE = "(null)"
_UNSET_NUMBERS = {"qos_max_vls": "0", "qos_high_limit": "-1"}
"""`opensm -c` writes these values for options that are not set."""


@dataclass
class _OpenSmConfig:
    values: dict[str, str] = field(default_factory=dict)
    misspellings: dict[str, str] = field(default_factory=dict)
    """For each option that a line seems to mean but OpenSM would ignore, this quotes the line's spelling."""


def differences(path: Path, wanted: dict[str, str]) -> list[str]:
    """Return a sentence for each way in which the file's options would differ from those wanted."""
    config = _parse(_read(path))
    found = []
    for name, wanted_value in wanted.items():
        for problem in _problems_with(config, name, wanted_value):
            found.append(f"{problem}; the policy wants {wanted_value}")
    return found


def _problems_with(config: _OpenSmConfig, name: str, wanted_value: str) -> list[str]:
    problems = []
    overrides = _port_overrides(config, name)
    for override_name, override_value in overrides.items():
        if not _mean_the_same(override_value, wanted_value):
            problems.append(f"{override_name} is {override_value:.200}, which overrides {name}")
    if len(overrides) == len(PORT_KINDS):  # no port is left to use the general option
        return problems

    value = config.values.get(name)
    if value is None or _means_unset(name, value):
        problem = f"{name} is not set"
        if name in config.misspellings:
            problem += f", since OpenSM does not know {config.misspellings[name]}"
        problems.append(problem)
    elif not _mean_the_same(value, wanted_value):
        problems.append(f"{name} is {value:.200}")
    return problems


def _port_overrides(config: _OpenSmConfig, name: str) -> dict[str, str]:
    """Return the options in force that override the general option `name` for one kind of port."""
    if not name.startswith("qos_"):
        return {}
    overrides = {}
    for kind in PORT_KINDS:
        override_name = name.replace("qos_", f"qos_{kind}_")
        value = config.values.get(override_name)
        if value is not None and not _means_unset(name, value):
            overrides[override_name] = value
    return overrides


def _read(path: Path) -> str:
    try:
        with path.open(encoding="utf-8", errors="replace") as file:
            text = file.read(MAX_CHARS + 1)
    except OSError as error:
        raise InputError(f"cannot read {path}: {error.strerror}") from None
    if len(text) > MAX_CHARS or "\0" in text:
        raise InputError(f"{path} is not an opensm.conf, which is plain text of up to 1 MiB")
    return text


def _parse(text: str) -> _OpenSmConfig:
    """Parse lines of `name value # comment`. The last line with a name wins."""
    config = _OpenSmConfig()
    for line_number, line in enumerate(text.split("\n"), 1):
        content, _, _ = line.partition("#")
        if not content.strip():
            continue
        name, *rest = content.split(maxsplit=1)
        config.values[name] = "".join(rest).strip().strip("\"'")
        # OpenSM matches names exactly, so capitals, a byte-order mark or `name=value` hide an option.
        word = re.search(r"\w+", name)
        intended_name = word.group().lower() if word else name
        if intended_name != name:
            config.misspellings[intended_name] = f"{name!a:.60} on line {line_number}"
    return config


def _means_unset(name: str, value: str) -> bool:
    return value in (_UNSET_TABLE, _UNSET_NUMBERS.get(name))


def _mean_the_same(first: str, second: str) -> bool:
    return _parse_value(first) == _parse_value(second)


def _parse_value(value: str) -> list[int | str]:
    words = re.split("[,:]", value.rstrip(","))
    return [_parse_c_integer(word.strip()) for word in words]


def _parse_c_integer(word: str) -> int | str:
    """Parse the word as C does, in which 0x10 and 020 are both 16. Return any other word as it is."""
    if word.lower().startswith("0x"):
        base = 16
    elif word.startswith("0"):
        base = 8
    else:
        base = 10
    try:
        return int(word, base)
    except ValueError:
        return word
