"""A new installation opens with these simulated clusters."""

from controlplane.access.actors import COMMAND_LINE
from controlplane.clusters import services as clusters
from controlplane.clusters.models import Cluster
from controlplane.tokens import services as tokens
from twin.specs.definition import ClusterDefinition

DEMOS = {
    "demo": {
        "preset": "paper-27b",
        "cluster": {"prefill": {"nodes": 2}, "decode": {"nodes": 2}},
        # This load reads about 1.4 times what the prefill nodes' storage NICs can carry.
        "workload": {"agents": 2400, "tool_s": 20},
    },
    "gb200": {"preset": "gb200-qwen3-235b", "workload": {"agents": 2000, "tool_s": 20}},
}


def prepare_demos() -> dict[str, str]:
    """Create the demo clusters that are missing, and return a new agent token for each, by cluster.

    A demo whose name now belongs to a real cluster gets no token.
    """
    secrets = {}
    for name in DEMOS:
        cluster = Cluster.objects.filter(name=name).first() or _create_demo(name)
        token_name = f"{name}-twin-agent"
        if tokens.every(COMMAND_LINE).filter(name=token_name).exists():
            tokens.revoke(COMMAND_LINE, token_name)
        if cluster.simulated:
            secrets[name] = tokens.create(COMMAND_LINE, token_name, "agent", cluster)
    return secrets


def _create_demo(name: str) -> Cluster:
    definition = ClusterDefinition.model_validate({"name": name, "simulated": True, **DEMOS[name]})
    return clusters.create(COMMAND_LINE, definition)
