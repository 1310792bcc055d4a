"""The named models, GPUs, nodes, policies, workloads, calibrations and scenarios, in one YAML file a kind."""

from functools import cache
from importlib.resources import files
from typing import Any

import yaml

from twin.errors import InputError


@cache
def _as_written(kind: str) -> dict[str, dict[str, Any]]:
    text = files(__name__).joinpath(f"{kind}.yaml").read_text(encoding="utf-8")
    return dict(yaml.load(text, yaml.CSafeLoader))


@cache
def entries(kind: str) -> dict[str, dict[str, Any]]:
    """Return every entry of a kind, by its lower-case name. The result is shared, so do not change it."""
    return {
        name: {key: value for key, value in written.items() if key != "description"}
        for name, written in _as_written(kind).items()
    }


def descriptions(kind: str) -> dict[str, str]:
    """Return the line that describes each entry of a kind, for the entries that have one."""
    return {name: each["description"] for name, each in _as_written(kind).items() if "description" in each}


def entry(kind: str, name: str) -> dict[str, Any]:
    """Return one entry, whatever the case of `name`. An unknown name is refused with the known ones."""
    try:
        return entries(kind)[name.lower()]
    except KeyError:
        raise InputError(f"{name!r:.80} is not one of the {kind}: {', '.join(entries(kind))}") from None
