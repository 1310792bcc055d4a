"""A manifest holds clusters and their policies in one document."""

from typing import Literal

from pydantic import Field

from twin.schema import Spec
from twin.specs.definition import ClusterDefinition
from twin.specs.policy import Policy


class ManifestEntry(ClusterDefinition):
    policy: Policy | None = Field(None, description="If this is left out, the policy stays as it is.")


class Manifest(Spec):
    version: Literal[1] = 1
    clusters: list[ManifestEntry] = Field(max_length=256)
