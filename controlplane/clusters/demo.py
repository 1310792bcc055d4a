"""The simulated cluster that a new installation opens with."""

from controlplane.access import tokens
from controlplane.access.actors import COMMAND_LINE
from controlplane.access.models import Token
from controlplane.clusters import services
from controlplane.clusters.models import Cluster
from twin.specs.definition import Definition

DEMO = {
    "name": "demo",
    "simulated": True,
    "preset": "paper-27b",
    "cluster": {"prefill": {"nodes": 2}, "decode": {"nodes": 2}},
    "workload": {"agents": 2400, "tool_s": 20},  # reads about 1.4 times what prefill's storage NICs can
}
TOKEN_NAME = "demo-twin-agent"


def prepare_demo() -> str | None:
    """Creates it if need be, and returns a new token for its agent. None if `demo` is now a real cluster."""
    cluster = Cluster.objects.filter(name="demo").first()
    cluster = cluster or services.create(COMMAND_LINE, Definition.model_validate(DEMO))
    if Token.objects.filter(name=TOKEN_NAME).exists():
        tokens.revoke(COMMAND_LINE, TOKEN_NAME)
    return tokens.create(COMMAND_LINE, TOKEN_NAME, "agent", cluster) if cluster.simulated else None
