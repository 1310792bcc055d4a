"""The `twinpath-agent` command. Each subcommand imports what it needs when it runs."""

import logging
import os
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

from typer import Option

from twin.console import command_line

if TYPE_CHECKING:
    from agents.uplink import Uplink

app = command_line("Reports GPU hosts, or a simulated cluster, to a Twinpath control plane.")

Server = Annotated[
    str, Option(envvar="TWINPATH_SERVER", help="The control plane. The token is TWINPATH_TOKEN.")
]
Cluster = Annotated[str, Option(envvar="TWINPATH_CLUSTER")]


@app.callback()
def _set_up() -> None:
    os.environ.setdefault("OPENBLAS_NUM_THREADS", "1")
    logging.basicConfig(format="%(asctime)s %(levelname)s twinpath-agent: %(message)s")


@app.command()
def twin(server: Server = "http://127.0.0.1:8000", cluster: Cluster = "demo") -> None:
    """Run a simulated cluster against the wall clock."""
    from agents.twin_agent import TwinAgent

    uplink = _uplink(server, cluster, "twin", "twin", None)
    uplink.run_beside(TwinAgent(uplink).run())


def _uplink(server: str, cluster: str, source: str, kind: str, spool: Path | None) -> "Uplink":
    from agents.spool import Spool
    from agents.uplink import Uplink
    from twin.errors import validated
    from twin.specs.messages import Hello

    hello = {"cluster": cluster, "source": source, "kind": kind, "follows_plans": kind == "twin", "clock": 0}
    return Uplink(server, os.environ.get("TWINPATH_TOKEN", "").strip(), validated(Hello, hello), Spool(spool))
