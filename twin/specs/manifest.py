"""Clusters and their policies as one document."""

from typing import Literal

from pydantic import Field

from twin.specs.base import Spec
from twin.specs.definition import Definition
from twin.specs.policy import Policy


class Entry(Definition):
    policy: Policy | None = Field(None, description="Left out, the policy stays as it is")


class Manifest(Spec):
    version: Literal[1] = 1
    clusters: list[Entry] = Field(max_length=256)
