"""The routes for manifests return these models. They need no Django, so the command line reads them too."""

from typing import Annotated, Literal

from controlplane.changes import Change
from controlplane.replies import DescribedAs, Json, Reply
from twin.specs.manifest import ManifestEntry


class ExportedManifest(Reply):
    """An exported manifest keeps its presets unexpanded, and `apply` takes it back."""

    version: Literal[1] = 1
    clusters: list[Annotated[Json, DescribedAs(ManifestEntry)]]


class AppliedCluster(Reply):
    cluster: str
    outcome: Literal["created", "changed", "unchanged"]
    changes: list[Change]


class AppliedManifest(Reply):
    dry_run: bool
    clusters: list[AppliedCluster]
