"""These services keep a cluster's definition in step with the pods that its agents report."""

from contextlib import suppress
from hashlib import sha256

from django.db import transaction
from pydantic_core import to_json

from controlplane.access.actors import Actor
from controlplane.clusters import rows
from controlplane.clusters import services as clusters
from controlplane.clusters.models import Cluster
from controlplane.pods.blueprints import BlueprintMaker
from controlplane.pods.record import PodRecord
from controlplane.pods.schemas import PodsOfCluster
from controlplane.telemetry.state import load_state
from twin.control.adoption import Intent
from twin.control.pods import NoWholeCluster, with_pods
from twin.errors import InputError
from twin.specs.definition import ClusterDefinition
from twin.specs.pods import PodInstance
from twin.specs.roles import ROLES
from twin.telemetry.cluster_state import ClusterState
from twin.telemetry.views import display_order

ACTION = "pods.change"
KUBERNETES = Actor("kubernetes", "operator")
LISTED_BY_HAND = (
    "it lists instances with URLs of their own; remove its nodes and instances to follow the pods"
)


def review(cluster: Cluster, state: ClusterState, now: float) -> None:
    """Store the definition that the pods now make up, if they or the definition have changed."""
    if state.pods.are_watched(now) and PodRecord.of(cluster).reviewed != _digest(cluster, state):
        _follow(cluster.name, state)


@transaction.atomic
def _follow(name: str, state: ClusterState) -> None:
    cluster = clusters.lock(KUBERNETES, name)
    record = PodRecord.of(cluster)
    try:
        followed = _with_pods(
            rows.definition(cluster), state.pods.members(), rows.intent(cluster), state, record
        )
        cluster = clusters.replace(KUBERNETES, name, followed, action=ACTION, from_pods=True)
    except InputError as error:
        # Nothing has been chosen for the cluster after all.
        record = PodRecord.of(cluster).model_copy(update={"problem": str(error), "notes": []})
    record.reviewed = _digest(cluster, state)
    cluster.pod_record = record.model_dump(mode="json")
    cluster.save(update_fields=["pod_record"])


def _with_pods(
    definition: ClusterDefinition,
    pods: list[PodInstance],
    intent: Intent,
    state: ClusterState,
    record: PodRecord,
) -> ClusterDefinition:
    """Return the definition that the pods make up, and note in the record what was chosen for it."""
    if any(instance.has_real_url and not instance.pod for instance in definition.instances):
        raise InputError(LISTED_BY_HAND)
    record.problem = None
    record.notes = []
    maker = BlueprintMaker(intent, state.pods.declared(), pods, record)
    followed = with_pods(definition, pods, maker.make(store_is_reported=state.store_seen_at is not None))
    record.notes += followed.notes
    return followed.definition


def _digest(cluster: Cluster, state: ClusterState) -> str:
    inputs = [cluster.revision, cluster.intended, state.pods.declared(), state.pods.members()]
    return sha256(to_json(inputs)).hexdigest()


def keeping_pods(cluster: Cluster, definition: ClusterDefinition, intent: Intent) -> ClusterDefinition | None:
    """Return a manifest's definition with the cluster's present pods, or None if it is to have none.

    A manifest in git lists no pod, and applying it again must not take the pods away.
    """
    if definition.nodes or definition.simulated or not cluster.follows_pods():
        return None
    state = load_state(cluster)
    if not state.pods.reports:
        return None
    present = rows.definition(cluster)
    assert present.cluster
    if not (intent.cluster or intent.settings):
        intent = Intent(cluster=present.cluster)
    elif not intent.cluster:
        kept = {key: value for key, value in present.cluster if key in ("storage", *ROLES)}
        intent = Intent(cluster=kept | intent.settings)
    with_nodes = definition.model_copy(update={"nodes": present.nodes})
    record = PodRecord.of(cluster)
    with suppress(NoWholeCluster):
        return _with_pods(with_nodes, state.pods.members(), intent, state, record)
    # While a whole pool is down, the cluster keeps the pods that it last had.
    last_pods = [PodInstance(**dict(each), uid=each.name, state="ready") for each in present.instances]
    return _with_pods(with_nodes, last_pods, intent, state, record)


def pods_of(cluster: Cluster) -> PodsOfCluster:
    known = load_state(cluster).pods
    record = PodRecord.of(cluster)
    problems = dict.fromkeys(each for heard in known.reports.values() for each in heard.report.problems)
    return PodsOfCluster(
        at=known.heard_at,
        items=sorted(known.instances().values(), key=lambda each: display_order(each.role, each.name)),
        problem=record.problem,
        notes=[*map(_as_sentence, problems), *record.notes],
    )


def _as_sentence(clause: str) -> str:
    return f"{clause[:1].upper()}{clause[1:]}."
