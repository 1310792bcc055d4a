"""A description is a cluster's definition as a person edits it: short, and merged with others' edits."""

from typing import Any, Literal, NamedTuple, get_args, get_origin

from django.db import transaction
from pydantic.fields import FieldInfo

from controlplane.access.actors import Actor
from controlplane.clusters import rows
from controlplane.clusters import services as clusters
from controlplane.clusters.models import Cluster
from controlplane.errors import Stale
from controlplane.manifests.merging import merge
from controlplane.replies import Json
from twin.errors import validated
from twin.schema import Preset, Spec, brief
from twin.specs.definition import ClusterDefinition
from twin.specs.topology import lay_out
from twin.specs.workload import Slo

_ALWAYS_SHOWN: dict[type[Spec], tuple[str, ...]] = {ClusterDefinition: ("slo",), Slo: ("ttft_s", "tpot_s")}
"""The SLO judges every figure, so it is shown even where it is the default."""


class Saved(NamedTuple):
    is_changed: bool
    has_merged: bool
    """Someone else had changed other keys meanwhile, and their changes are kept."""
    ended_drains: str


class EditsClash(Stale):
    """Someone else has changed the same keys. `merged` has their other changes, and all of the actor's."""

    def __init__(self, message: str, current: Json, merged: Json) -> None:
        super().__init__(message)
        self.current = current
        self.merged = merged


def of_cluster(cluster: Cluster) -> Json:
    return describe(rows.definition(cluster))


def describe(definition: ClusterDefinition) -> Json:
    """Return the definition without its defaults, and without nodes and instances that its pools imply."""
    changes: Json = {"preset": None}
    if definition.cluster and definition.topology() == lay_out(definition.cluster):
        changes |= {"nodes": (), "instances": ()}
    description: Json = _short(definition.model_copy(update=changes))
    return description


def _short(value: Any) -> Any:
    if isinstance(value, tuple):
        return [_short(item) for item in value]
    if isinstance(value, float) and value.is_integer():
        return int(value)
    if not isinstance(value, Spec):
        return value
    if isinstance(value, Preset) and value.preset:
        overrides = brief(value)  # A default must stay here, since it overrides the preset's own value.
        return value.preset if len(overrides) == 1 else overrides
    fields = type(value).model_fields
    always = _ALWAYS_SHOWN.get(type(value), ())
    return {key: _short(item) for key, item in value if key in always or not _is_implied(fields[key], item)}


def _is_implied(field: FieldInfo, value: Any) -> bool:
    """Say whether a key can be left out. A tag, such as an attention's `type`, has a default and cannot."""
    is_tag = get_origin(field.annotation) is Literal and len(get_args(field.annotation)) == 1
    return not (is_tag or field.is_required()) and value == field.get_default(call_default_factory=True)


@transaction.atomic
def save(actor: Actor, name: str, seen_id: int, seen: Json, edited: ClusterDefinition) -> Saved:
    """Apply what the actor has changed in the description `seen`, of the cluster with the id `seen_id`."""
    cluster = clusters.lock(actor, name)
    clusters.require_same(cluster, seen_id)
    current = of_cluster(cluster)
    has_merged = current != seen
    if has_merged:
        merged, clashes = merge(base=seen, mine=describe(edited), theirs=current)
        if clashes:
            message = f"someone changed {'; '.join(map(str, clashes))} while you were editing"
            raise EditsClash(message, current, merged)
        edited = validated(ClusterDefinition, merged, "together with what someone else has just changed")
    after = clusters.replace(actor, name, edited)
    ended_drains = clusters.ended_drains(cluster.drains(), after.drains())
    return Saved(after.revision != cluster.revision, has_merged, ended_drains)
