"""Every daemon stops in good order on the same signals."""

import signal


def stop_signals() -> list[signal.Signals]:
    """Return the signals that ask this process to stop. Under `nohup`, SIGHUP does not."""
    if signal.getsignal(signal.SIGHUP) is signal.SIG_IGN:
        return [signal.SIGINT, signal.SIGTERM]
    return [signal.SIGINT, signal.SIGTERM, signal.SIGHUP]
