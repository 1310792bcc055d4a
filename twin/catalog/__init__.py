"""Named models, GPUs, nodes, policies, workloads, calibrations and scenarios: one YAML file a kind."""

from functools import cache
from importlib.resources import files
from typing import Any

import yaml

from twin.errors import InputError


@cache
def entries(kind: str) -> dict[str, dict[str, Any]]:
    text = files(__name__).joinpath(f"{kind}.yaml").read_text(encoding="utf-8")
    return dict(yaml.load(text, yaml.CSafeLoader))


def entry(kind: str, name: str) -> dict[str, Any]:
    try:
        return entries(kind)[name.lower()]
    except KeyError:
        raise InputError(f"{name!r:.80} is not one of the {kind}: {', '.join(entries(kind))}") from None
