"""The command that runs a simulated cluster."""

from typing import TYPE_CHECKING, Annotated
from uuid import uuid4

from typer import Option

from agents.cli.options import DEFAULT_SERVER, Cluster, Server, read_secret, uplink_to

if TYPE_CHECKING:
    from agents.link.uplink import Uplink

SOURCE = "twin"


def twin(
    server: Server = DEFAULT_SERVER,
    cluster: Cluster = "demo",
    boot_prefix: Annotated[str, Option(hidden=True)] = "",
) -> None:
    """Run a simulated cluster against the wall clock. It takes over from a twin that `twinpath up` runs."""
    from agents.twin_agent import TwinAgent

    if cluster and boot_prefix:
        uplink = _marked_uplink(server, cluster, boot_prefix)
    else:
        uplink = uplink_to(server, cluster, source=SOURCE, kind="twin")
    uplink.run_beside(TwinAgent(uplink).run())


def _marked_uplink(server: str, cluster: str, boot_prefix: str) -> "Uplink":
    """Return an uplink whose boot id has a prefix, by which `twinpath up` tells its twins from a user's."""
    from agents.link.spool import Spool
    from agents.link.uplink import Uplink
    from twin.errors import validated
    from twin.specs.messages import Hello

    hello = {"cluster": cluster, "source": SOURCE, "kind": "twin", "follows_plans": True, "clock": 0}
    marked = validated(Hello, hello | {"boot_id": f"{boot_prefix}{uuid4().hex}"})
    return Uplink(server, read_secret("TWINPATH_TOKEN"), marked, Spool(None))
