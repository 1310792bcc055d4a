"""This module lists the subcommands of `twinpath`, in the order that its help shows them."""

import atexit
import gc
import os
import signal
import sys
from importlib.util import find_spec
from pkgutil import resolve_name
from typing import Annotated, Any

from typer import Exit, Option, Typer
from typer.main import get_group

from twin.io.console import BAD_INPUT_EXIT_CODE, InputErrorGroup, command_line
from twin.io.terminal import warn

# Nothing here multiplies matrices, and OpenBLAS's idle threads spin.
os.environ.setdefault("OPENBLAS_NUM_THREADS", "1")
# In the servers that a command starts, glibc would otherwise keep each thread's peak of memory apart.
os.environ.setdefault("MALLOC_ARENA_MAX", "1")

# Each command is the function or the Typer of that name, in this module of `controlplane.cli`.
_CONTROL_PLANE_COMMANDS = {
    "up": "server",
    "migrate": "server",
    "backup": "server",
    "restore": "server",
    "apply": "manifests",
    "export": "manifests",
    "login": "access",
    "serve": "server",
    "token": "access",
    "user": "access",
    "alerts": "alerts",
}
_TWIN_COMMANDS = {
    "advise": "advise",
    "simulate": "predict",
    "compare": "predict",
    "estimate": "predict",
    "model": "predict",
    "cache": "cache",
    "plan": "plan",
    "calibrate": "calibrate",
    "whatif": "whatif",
}
_COMMANDS = _CONTROL_PLANE_COMMANDS | _TWIN_COMMANDS


class _LazyGroup(InputErrorGroup):
    """This group imports a command only when it is named, so `simulate` does not pay for the server's."""

    def invoke(self, ctx: Any) -> Any:
        try:
            return super().invoke(ctx)
        except Exception as error:
            if "django.db" not in sys.modules:  # The command has used no database.
                raise
            from controlplane.outages.causes import message_for_terminal

            message = message_for_terminal(error)
            if message is None:
                raise
            warn(f"error: {message}")
            raise Exit(BAD_INPUT_EXIT_CODE) from None

    def list_commands(self, ctx: Any) -> list[str]:
        return list(_COMMANDS)

    def get_command(self, ctx: Any, cmd_name: str) -> Any:
        # For a mistyped name, Typer suggests the nearest of the commands that are loaded.
        for name in [cmd_name] if cmd_name in _COMMANDS else _COMMANDS:
            self._load(name)
        return super().get_command(ctx, cmd_name)

    def _load(self, name: str) -> None:
        command = resolve_name(f"controlplane.cli.{_COMMANDS[name]}:{name}")
        panel = "The twin" if name in _TWIN_COMMANDS else "The control plane"
        holder = Typer()
        if isinstance(command, Typer):
            holder.add_typer(command, rich_help_panel=panel)
        else:
            holder.command(rich_help_panel=panel)(command)
        self.commands.update(get_group(holder).commands)


app = command_line("A digital-twin control plane for LLM serving clusters, colocated or disaggregated.")


def _show_version(is_asked: bool) -> None:
    if not is_asked:
        return
    from importlib.metadata import version

    # mypyc puts the code of all the compiled modules into this library.
    is_compiled = find_spec("twin.compiled__mypyc") is not None
    form = "compiled" if is_compiled else "in plain Python; `make wheel` builds a quicker one"
    print(f"Twinpath {version('twinpath')}, with the simulator {form}.")
    raise Exit


_VersionOption = Annotated[
    bool,
    Option(
        "--version",
        callback=_show_version,
        is_eager=True,
        help="Show the version, and whether the simulator is compiled.",
    ),
]


@app.callback(cls=_LazyGroup)
def _before_any_command(version: _VersionOption = False) -> None:
    if signal.getsignal(signal.SIGINT) is signal.SIG_DFL:  # `__main__` has set that for the imports.
        signal.signal(signal.SIGINT, signal.default_int_handler)
    # Python's last search for garbage would add a tenth to a short command, and the exit frees it all anyway.
    atexit.register(gc.freeze)
