"""The `twinpath` command starts here, before anything that is slow to import."""

import gc
import signal

ALLOCATIONS_BETWEEN_COLLECTIONS = 200_000
"""Imports make no garbage, and Python's usual 700 would have it search them over a hundred times."""


def main() -> None:
    # Ctrl-C during an import would print a traceback. Python's handler is put back before the command runs.
    if signal.getsignal(signal.SIGINT) is signal.default_int_handler:
        signal.signal(signal.SIGINT, signal.SIG_DFL)
    gc.set_threshold(ALLOCATIONS_BETWEEN_COLLECTIONS)
    from controlplane.cli.main import app

    app(prog_name="twinpath")


if __name__ == "__main__":
    main()
