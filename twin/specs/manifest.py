"""A manifest holds clusters and their policies in one document."""

from typing import Any, Literal, Self

from pydantic import Field, ModelWrapValidatorHandler, PrivateAttr, model_validator

from twin.errors import validated
from twin.schema import Spec, brief
from twin.specs.cluster import ClusterSpec
from twin.specs.definition import ClusterDefinition
from twin.specs.policy import Policy
from twin.specs.roles import ROLES

_ANY_POOL = {"colocated": {"nodes": 1, "hardware": "hgx-h200"}}
"""A cluster's other keys are checked beside this pool, which suits every model."""


class ManifestEntry(ClusterDefinition):
    """An entry whose `cluster` names a model and no pool gets its pools from its pods or its hosts."""

    policy: Policy | None = Field(None, description="If this is left out, the policy stays as it is.")
    _settings: dict[str, Any] = PrivateAttr(default_factory=dict)

    @property
    def settings_without_pools(self) -> dict[str, Any]:
        """These are the keys of `cluster`, if it has no pool. The field `cluster` is then None."""
        return self._settings

    def definition(self) -> ClusterDefinition:
        return ClusterDefinition.model_construct(**{key: value for key, value in self if key != "policy"})

    @model_validator(mode="wrap")
    @classmethod
    def _set_aside_a_cluster_without_pools(cls, data: Any, validate: ModelWrapValidatorHandler[Self]) -> Self:
        if not (isinstance(data, dict) and isinstance(data.get("cluster"), dict)):
            return validate(data)
        given = data["cluster"]
        needs_pools = data.get("preset") or data.get("simulated") or data.get("nodes")
        if needs_pools or any(role in given for role in ROLES):
            return validate(data)
        checked = validated(ClusterSpec, given | _ANY_POOL, "cluster")
        entry = validate(data | {"cluster": None})
        entry._settings = {key: brief(getattr(checked, key)) for key in given}
        return entry


class Manifest(Spec):
    version: Literal[1] = 1
    clusters: list[ManifestEntry] = Field(max_length=256)
