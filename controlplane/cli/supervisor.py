"""The supervisor keeps child processes running, and stops them all together."""

import logging
import os
import signal
import sys
import time
from collections.abc import Callable
from contextlib import suppress
from dataclasses import dataclass, field
from subprocess import DEVNULL, PIPE, Popen, TimeoutExpired
from typing import Self

from controlplane.cli.child import SUPERVISED_VARIABLE
from twin.io.signals import stop_signals

# Unlike print, a log survives a terminal that has closed and a disk that is full.
log = logging.getLogger(__name__)

POLL_S = 0.5
SHUTDOWN_GRACE_S = 5
EARLY_EXIT_S = 30
"""A child that exits sooner than this after its start has probably failed to start."""
MAX_EARLY_EXITS = 5


@dataclass
class ChildProcess:
    name: str
    command: list[str]
    """The command comes from `child.command`, which makes the child die with this process."""
    environment: dict[str, str] = field(default_factory=dict)
    """The child gets these variables on top of the supervisor's own."""
    descriptors: tuple[int, ...] = ()
    """The child inherits these file descriptors."""
    optional: bool = False
    """The others go on if an optional child keeps exiting."""
    shows_output: bool = False
    early_exits: int = field(default=0, init=False)
    started_at: float = field(init=False)
    process: Popen[bytes] = field(init=False)

    def start(self) -> None:
        self.started_at = time.monotonic()
        self.process = Popen(
            self.command,
            env=os.environ | self.environment | {SUPERVISED_VARIABLE: "1"},
            pass_fds=self.descriptors,
            stdin=PIPE,
            stdout=None if self.shows_output else DEVNULL,
            # Ctrl-C then reaches only the supervisor, so the child is asked to stop only once.
            process_group=0,
        )

    def wait_or_kill(self, deadline: float) -> None:
        with suppress(TimeoutExpired):
            self.process.wait(max(0, deadline - time.monotonic()))
        self.kill()

    def kill(self) -> None:
        """Kill the child and whatever it has started. Once that is done, its process id may be another's."""
        assert self.process.stdin
        if self.process.stdin.closed:
            return
        with suppress(ProcessLookupError, PermissionError):  # macOS gives the second for a group of zombies.
            os.killpg(self.process.pid, signal.SIGKILL)
        self.process.wait()
        self.process.stdin.close()

    @property
    def keeps_exiting(self) -> bool:
        return self.early_exits >= MAX_EARLY_EXITS

    def count_exit(self) -> None:
        """Count the early exits in a row. A longer run starts the count again."""
        if time.monotonic() - self.started_at < EARLY_EXIT_S:
            self.early_exits += 1
        else:
            self.early_exits = 0


class Supervisor:
    """Use a supervisor as a context manager. On leaving it, every child is stopped."""

    def __init__(self) -> None:
        self._children: list[ChildProcess] = []
        self._is_stopping = False

    def __enter__(self) -> Self:
        for number in stop_signals():
            signal.signal(number, self._on_signal)
        return self

    def _on_signal(self, *_: object) -> None:
        # Setting a threading.Event here could wait for a lock that the interrupted code holds.
        self._is_stopping = True

    def start(self, child: ChildProcess) -> None:
        child.start()
        self._children.append(child)

    def stop(self, child: ChildProcess) -> None:
        """Kill one child at once, and do not start it again. The child must have nothing to save."""
        child.kill()
        self._children = [each for each in self._children if each is not child]

    def run_until_stopped(self, at_each_poll: Callable[[], None] = lambda: None) -> None:
        """Keep the children running. `at_each_poll` may start or stop some, before any is restarted."""
        while self._sleep(POLL_S):
            at_each_poll()
            self.keep_running(0)

    def keep_running(self, seconds: float) -> bool:
        """Wait, and then restart any child that has exited. Return False once a signal asks to stop."""
        if not self._sleep(seconds):
            return False
        for child in list(self._children):
            status = child.process.poll()
            if status is not None:
                self._handle_exit(child, status)
        return True

    def _sleep(self, seconds: float) -> bool:
        time.sleep(seconds)
        return not self._is_stopping

    def _handle_exit(self, child: ChildProcess, status: int) -> None:
        child.kill()
        child.count_exit()
        if not child.keeps_exiting:
            how = f"was ended by signal {-status}" if status < 0 else f"exited with status {status}"
            log.warning("The %s %s; starting it again.", child.name, how)
            child.start()
        elif child.optional:
            log.error("The %s keeps exiting; going on without it.", child.name)
            self._children.remove(child)
        else:
            sys.exit(f"The {child.name} keeps exiting; see its messages above.")

    def __exit__(self, *_: object) -> None:
        deadline = time.monotonic() + SHUTDOWN_GRACE_S
        for child in reversed(self._children):
            child.process.terminate()
        for child in self._children:
            child.wait_or_kill(deadline)
