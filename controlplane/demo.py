"""These functions create the demo clusters, and find them again."""

from controlplane.access.actors import COMMAND_LINE
from controlplane.clusters import services as clusters
from controlplane.clusters.models import Cluster
from controlplane.demo_clusters import DEMOS
from controlplane.tokens import services as tokens
from twin.specs.definition import ClusterDefinition


def create_missing_demos() -> None:
    for name in DEMOS:
        if not Cluster.objects.filter(name=name).exists():
            definition = ClusterDefinition.model_validate({"name": name, "simulated": True, **DEMOS[name]})
            clusters.create(COMMAND_LINE, definition)


def demo_ids() -> list[int]:
    """Return the ids of the demo clusters. A cluster that a user has given a demo's name is not one."""
    demos = Cluster.objects.filter(name__in=DEMOS, policies__number=1, policies__author=COMMAND_LINE.name)
    return list(demos.values_list("pk", flat=True))


def prepare_demos() -> dict[str, str]:
    """Create the demo clusters that are missing, and return a new agent token for each, by cluster.

    A demo whose name now belongs to a real cluster gets no token.
    """
    create_missing_demos()
    secrets = {}
    for cluster in Cluster.objects.filter(name__in=DEMOS):
        token_name = f"{cluster.name}-twin-agent"
        if tokens.every(COMMAND_LINE).filter(name=token_name).exists():
            tokens.revoke(COMMAND_LINE, token_name)
        if cluster.simulated:
            secrets[cluster.name] = tokens.create(COMMAND_LINE, token_name, "agent", cluster)
    return secrets
