"""Reads an opensm.conf as OpenSM does, which silently ignores much that looks right."""

import re
from pathlib import Path

from twin.errors import InputError
from twin.io.text import MAX_CHARS

PORT_KINDS = ("ca", "sw0", "swe", "rtr")
_UNSET = {"qos_max_vls": "0", "qos_high_limit": "-1"}
"""As `opensm -c` writes them. For a table it is (null)."""


def differences(path: Path, wanted: dict[str, str]) -> list[str]:
    """How the options in force would differ from those wanted."""
    given, ignored = _options(path)
    found = []
    for name, value in wanted.items():
        unset = (None, "(null)", _UNSET.get(name))
        narrower = [name.replace("qos_", f"qos_{kind}_") for kind in PORT_KINDS if name.startswith("qos_")]
        in_force = {key: given[key] for key in narrower if given.get(key) not in unset}
        found += [
            f"{key} is {theirs:.200}, which overrides {name}; the policy wants {value}"
            for key, theirs in in_force.items()
            if _numbers(theirs) != _numbers(value)
        ]
        if len(in_force) == len(PORT_KINDS):
            continue
        if (theirs := given.get(name)) in unset:
            found.append(f"{name} is not set{ignored.get(name, '')}; the policy wants {value}")
        elif _numbers(str(theirs)) != _numbers(value):
            found.append(f"{name} is {theirs:.200}; the policy wants {value}")
    return found


def _options(path: Path) -> tuple[dict[str, str], dict[str, str]]:
    """Those that OpenSM would take, and why it would not take others. The last of a name wins."""
    try:
        with path.open(encoding="utf-8", errors="replace") as file:
            text = file.read(MAX_CHARS + 1)
    except OSError as error:
        raise InputError(f"cannot read {path}: {error.strerror}") from None
    if len(text) > MAX_CHARS or "\0" in text:
        raise InputError(f"{path} is not an opensm.conf, which is plain text of up to 1 MiB")
    given, ignored = {}, {}
    for number, line in enumerate(text.split("\n"), 1):
        name, value, *_ = *line.partition("#")[0].split(maxsplit=1), "", ""
        given[name] = value.strip().strip("\"'")
        if (meant := re.search(r"\w+", name)) and meant[0].lower() != name:
            ignored[meant[0].lower()] = f", since OpenSM does not know {name!a:.60} on line {number}"
    return given, ignored


def _numbers(value: str) -> list[int | str]:
    """As C reads them, in which 0x10 and 020 are both 16."""

    def number(word: str) -> int | str:
        try:
            return int(word, 16 if word.lower().startswith("0x") else 8 if word.startswith("0") else 10)
        except ValueError:
            return word

    return [number(word.strip()) for word in re.split("[,:]", value.rstrip(","))]
