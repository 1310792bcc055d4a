"""The command that runs a simulated cluster."""

from typing import Annotated

from typer import Option

from agents.cli.options import DEFAULT_SERVER, Cluster, Server, uplink_to


def twin(
    server: Server = DEFAULT_SERVER,
    cluster: Cluster = "demo",
    boot_prefix: Annotated[str, Option(hidden=True)] = "",
) -> None:
    """Run a simulated cluster against the wall clock. It takes over from a twin that `twinpath up` runs."""
    from agents.twin_agent import TwinAgent

    uplink = uplink_to(server, cluster, source="twin", kind="twin", boot_prefix=boot_prefix)
    uplink.run_beside(TwinAgent(uplink).run())
