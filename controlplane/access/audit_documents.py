"""An audit entry stores documents as they were written. This module says what they mean in effect."""

import json
from typing import Any

from pydantic import ValidationError

from controlplane.changes import Change, changes
from twin.errors import InputError
from twin.schema import Spec
from twin.specs.cluster import ClusterSpec
from twin.specs.policy import Policy
from twin.specs.scaling import Scaling
from twin.specs.workload import Slo, Workload

_SPECS_IN_A_CLUSTER: dict[str, type[Spec]] = {
    "cluster": ClusterSpec,
    "workload": Workload,
    "slo": Slo,
    "scaling": Scaling,
    "policy": Policy,
}
_KEYS_OF_EVERY_CLUSTER = {"name", "simulated", "cluster"}


def effective(action: str, document: Any) -> Any:
    """Return a stored policy or cluster with the values of its presets and defaults. Others stay the same."""
    if not isinstance(document, dict):
        return document
    if action.startswith("policy.") and "preset" in document:
        return _spelled_out(Policy, document)
    if not _KEYS_OF_EVERY_CLUSTER.issubset(document):
        return document
    cluster = document | {"scaling": document.get("scaling") or {}}
    for key, spec in _SPECS_IN_A_CLUSTER.items():
        if cluster.get(key) is not None:
            cluster[key] = _spelled_out(spec, cluster[key])
    return cluster


def _spelled_out(spec: type[Spec], stored: Any) -> Any:
    try:
        return spec.model_validate(stored).model_dump(mode="json")
    except (ValidationError, InputError):  # Its preset may have left the catalog since.
        return stored


def changes_between(before: Any, after: Any) -> list[Change]:
    """Return every value that differs. All of a document does if the entry created or deleted it."""
    if before is None and isinstance(after, dict):
        return changes({}, after)
    if after is None and isinstance(before, dict):
        return changes(before, {})
    return changes(before, after)


def search_text(action: str, before: Any, after: Any, labels: list[str]) -> str:
    """Return what a search looks at besides the stored documents: the effective changes, and the labels.

    The text is in lower case already, since SQLite knows the cases of ASCII letters only.
    """
    words = list(labels)
    if before is not None and after is not None:
        for change in changes(effective(action, before), effective(action, after)):
            words.append(json.dumps([change.key, change.before, change.after], ensure_ascii=False))
    return "\n".join(words).casefold()
