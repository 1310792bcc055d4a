"""`python -m controlplane.cli.child MODULE ARGUMENTS` runs one of the control plane's processes.

A supervisor gives each child a process group of its own, and holds a pipe to its standard input. That pipe
closes however the supervisor dies, and the child then kills its group, so its own children go with it.
"""

import os
import runpy
import signal
import sys
from threading import Thread

SUPERVISED_VARIABLE = "TWINPATH_SUPERVISED"


def command(module: str, *arguments: str) -> list[str]:
    # -P keeps modules in the working directory from shadowing ours.
    return [sys.executable, "-P", "-m", "controlplane.cli.child", module, *arguments]


def _die_with_supervisor() -> None:
    try:
        os.read(sys.stdin.fileno(), 1)
    finally:
        os.killpg(os.getpid(), signal.SIGKILL)


def _run() -> None:
    # Until the module sets its own handler, Ctrl-C would print a traceback.
    signal.signal(signal.SIGINT, signal.SIG_DFL)
    if os.environ.pop(SUPERVISED_VARIABLE, None):
        Thread(target=_die_with_supervisor, name="supervisor-watch", daemon=True).start()
    module = sys.argv.pop(1)
    runpy.run_module(module, run_name="__main__", alter_sys=True)


if __name__ == "__main__":
    _run()
