"""Lists the subcommands."""

import os

from controlplane.cli import access, calibrate, manifests, plan, predict, server, whatif
from twin.io.console import command_line

os.environ.setdefault("OPENBLAS_NUM_THREADS", "1")  # nothing here multiplies matrices, and idle threads spin

app = command_line("A digital-twin control plane for LLM clusters that split prefill from decode.")
for run in (
    server.up,
    server.migrate,
    server.backup,
    server.restore,
    manifests.apply,
    manifests.export,
    access.login,
):
    app.command(rich_help_panel="The control plane")(run)
for group in server.serve, access.token, access.user:
    app.add_typer(group, rich_help_panel="The control plane")
for command in (
    predict.simulate,
    predict.compare,
    predict.estimate,
    predict.model,
    plan.plan,
    calibrate.calibrate,
):
    app.command(rich_help_panel="The twin")(command)
app.add_typer(whatif.whatif, rich_help_panel="The twin")
