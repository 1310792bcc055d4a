"""The simulated clusters that a new installation opens with."""

from controlplane.access import tokens
from controlplane.access.actors import COMMAND_LINE
from controlplane.access.models import Token
from controlplane.clusters import services
from controlplane.clusters.models import Cluster
from twin.specs.definition import ClusterDefinition

DEMOS = {
    "demo": {
        "preset": "paper-27b",
        "cluster": {"prefill": {"nodes": 2}, "decode": {"nodes": 2}},
        "workload": {"agents": 2400, "tool_s": 20},  # reads about 1.4 times what prefill's storage NICs can
    },
    "gb200": {"preset": "gb200-qwen3-235b", "workload": {"agents": 2000, "tool_s": 20}},
}


def prepare_demos() -> dict[str, str]:
    """Creates them if need be, and returns a new token for each one's agent, unless it is now real."""
    found = {}
    for name, parts in DEMOS.items():
        cluster = Cluster.objects.filter(name=name).first()
        cluster = cluster or services.create(
            COMMAND_LINE, ClusterDefinition.model_validate({"name": name, "simulated": True, **parts})
        )
        if Token.objects.filter(name=(token := f"{name}-twin-agent")).exists():
            tokens.revoke(COMMAND_LINE, token)
        if cluster.simulated:
            found[name] = tokens.create(COMMAND_LINE, token, "agent", cluster)
    return found
