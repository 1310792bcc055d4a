"""The command that runs a simulated cluster."""

from agents.cli.options import DEFAULT_SERVER, Cluster, Server, uplink_to


def twin(server: Server = DEFAULT_SERVER, cluster: Cluster = "demo") -> None:
    """Run a simulated cluster against the wall clock."""
    from agents.twin_agent import TwinAgent

    uplink = uplink_to(server, cluster, source="twin", kind="twin")
    uplink.run_beside(TwinAgent(uplink).run())
