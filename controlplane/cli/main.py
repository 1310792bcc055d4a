"""This module lists the subcommands of `twinpath`, in the order that its help shows them."""

import os

from controlplane.cli import (
    access,
    advise,
    alerts,
    cache,
    calibrate,
    manifests,
    plan,
    predict,
    server,
    whatif,
)
from twin.io.console import command_line

# Nothing here multiplies matrices, and OpenBLAS's idle threads spin.
os.environ.setdefault("OPENBLAS_NUM_THREADS", "1")

_CONTROL_PLANE_PANEL = "The control plane"
_CONTROL_PLANE_COMMANDS = (
    server.up,
    server.migrate,
    server.backup,
    server.restore,
    manifests.apply,
    manifests.export,
    access.login,
)
_CONTROL_PLANE_GROUPS = (server.serve, access.token, access.user, alerts.alerts)

_TWIN_PANEL = "The twin"
_TWIN_COMMANDS = (
    advise.advise,
    predict.simulate,
    predict.compare,
    predict.estimate,
    predict.model,
    cache.cache,
    plan.plan,
    calibrate.calibrate,
)

app = command_line("A digital-twin control plane for LLM serving clusters, colocated or disaggregated.")
for control_plane_command in _CONTROL_PLANE_COMMANDS:
    app.command(rich_help_panel=_CONTROL_PLANE_PANEL)(control_plane_command)
for group in _CONTROL_PLANE_GROUPS:
    app.add_typer(group, rich_help_panel=_CONTROL_PLANE_PANEL)
for twin_command in _TWIN_COMMANDS:
    app.command(rich_help_panel=_TWIN_PANEL)(twin_command)
app.add_typer(whatif.whatif, rich_help_panel=_TWIN_PANEL)
