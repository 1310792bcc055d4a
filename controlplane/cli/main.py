"""Lists the subcommands."""

import os

from controlplane.cli import predict
from twin.console import command_line

os.environ.setdefault("OPENBLAS_NUM_THREADS", "1")  # nothing here multiplies matrices, and idle threads spin

app = command_line("A digital-twin control plane for LLM clusters that split prefill from decode.")
for command in predict.simulate, predict.compare, predict.estimate, predict.model:
    app.command(rich_help_panel="The twin")(command)
