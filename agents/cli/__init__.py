"""The `twinpath-agent` command. Each subcommand imports what it needs when it runs, to start quickly."""

import logging
import os
from typing import Annotated

from typer import Exit, Option

from agents.cli import emulate, gateway, node, probe, prometheus, qos, twin
from twin.io.console import command_line
from twin.io.terminal import PrintableFormatter

os.environ.setdefault("OPENBLAS_NUM_THREADS", "1")
app = command_line("Run beside the engines: report on hosts, serve as the gateway, or probe the read paths.")


def _show_version(is_asked: bool) -> None:
    if is_asked:
        from importlib.metadata import version

        print(f"Twinpath's agent {version('twinpath')}")
        raise Exit


_VersionOption = Annotated[
    bool, Option("--version", callback=_show_version, is_eager=True, help="Show the version.")
]


@app.callback()
def configure_logging(version: _VersionOption = False) -> None:
    handler = logging.StreamHandler()
    handler.setFormatter(PrintableFormatter("%(asctime)s %(levelname)s twinpath-agent: %(message)s"))
    logging.basicConfig(handlers=[handler])


app.command()(node.run)
app.command()(node.sample)
app.command()(prometheus.prometheus)
app.command()(twin.twin)
app.command()(gateway.gateway)
app.command()(emulate.emulate)
app.command()(qos.qos)
app.add_typer(probe.app, name="probe")
