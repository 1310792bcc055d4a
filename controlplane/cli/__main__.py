"""The `twinpath` command starts here, before anything that is slow to import."""

import signal


def main() -> None:
    # Ctrl-C during an import would print a traceback. Python's handler is put back before the command runs.
    if signal.getsignal(signal.SIGINT) is signal.default_int_handler:
        signal.signal(signal.SIGINT, signal.SIG_DFL)
    from controlplane.cli.main import app

    app(prog_name="twinpath")


if __name__ == "__main__":
    main()
