"""The `twinpath-agent` command. Each subcommand imports what it needs when it runs."""

import logging
import os

from agents.cli import gateway, node, probe, prometheus, qos, twin
from twin.io.console import command_line

os.environ.setdefault("OPENBLAS_NUM_THREADS", "1")
app = command_line(
    "What runs beside the engines: reporting, the gateway, the fabric settings and the path probe."
)
app.callback()(lambda: logging.basicConfig(format="%(asctime)s %(levelname)s twinpath-agent: %(message)s"))
for command in node.run, node.sample, prometheus.prometheus, twin.twin, gateway.gateway, gateway.emulate:
    app.command()(command)
app.command()(qos.qos)
app.add_typer(probe.app, name="probe")
