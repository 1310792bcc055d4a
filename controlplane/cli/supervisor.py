"""The supervisor keeps child processes running, and stops them all together."""

import ctypes
import os
import signal
import sys
import time
from collections.abc import Callable
from contextlib import suppress
from dataclasses import dataclass, field
from subprocess import DEVNULL, Popen, TimeoutExpired
from threading import Event
from typing import Self

POLL_S = 0.5
SHUTDOWN_GRACE_S = 5
EARLY_EXIT_S = 30
"""A child that exits sooner than this after its start has probably failed to start."""
MAX_EARLY_EXITS = 5
PR_SET_PDEATHSIG = 1
"""With this option of prctl(2), Linux sends a process a signal when its parent dies."""


def _end_with_parent() -> None:
    """Run in a new child, so that it ends even if the supervisor is killed."""
    if sys.platform == "linux":
        ctypes.CDLL(None).prctl(PR_SET_PDEATHSIG, signal.SIGTERM)


@dataclass
class ChildProcess:
    name: str
    command: list[str]
    environment: dict[str, str] = field(default_factory=dict)
    """The child gets these variables on top of the supervisor's own."""
    descriptors: tuple[int, ...] = ()
    """The child inherits these file descriptors."""
    optional: bool = False
    """The others go on if an optional child keeps exiting."""
    early_exits: int = field(default=0, init=False)
    started_at: float = field(init=False)
    process: Popen[bytes] = field(init=False)

    def start(self) -> None:
        self.started_at = time.monotonic()
        environment = os.environ | self.environment
        self.process = Popen(
            self.command,
            env=environment,
            pass_fds=self.descriptors,
            stdin=DEVNULL,
            stdout=DEVNULL,
            preexec_fn=_end_with_parent,
        )

    def wait_or_kill(self, deadline: float) -> None:
        with suppress(TimeoutExpired):
            self.process.wait(max(0, deadline - time.monotonic()))
        self.process.kill()
        self.process.wait()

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
        self._stopping = Event()

    def __enter__(self) -> Self:
        for number in signal.SIGINT, signal.SIGTERM, signal.SIGHUP:
            signal.signal(number, lambda *_: self._stopping.set())
        return self

    def start(self, child: ChildProcess) -> None:
        child.start()
        self._children.append(child)

    def stop(self, child: ChildProcess) -> None:
        """Kill one child at once, and do not start it again. The child must have nothing to save."""
        child.wait_or_kill(deadline=time.monotonic())
        self._children = [each for each in self._children if each is not child]

    def run_until_stopped(self, before_restarts: Callable[[], None] = lambda: None) -> None:
        """Keep the children running. `before_restarts` is called at each poll, and may start or stop some."""
        while not self._stopping.wait(POLL_S):
            before_restarts()
            self.keep_running(0)

    def keep_running(self, seconds: float) -> bool:
        """Wait, and then restart any child that has exited. Return False once a signal asks to stop."""
        if self._stopping.wait(seconds):
            return False
        for child in list(self._children):
            status = child.process.poll()
            if status is not None:
                self._handle_exit(child, status)
        return True

    def _handle_exit(self, child: ChildProcess, status: int) -> None:
        child.count_exit()
        if not child.keeps_exiting:
            print(f"The {child.name} exited with status {status}; starting it again.", file=sys.stderr)
            child.start()
        elif child.optional:
            print(f"The {child.name} keeps exiting; going on without it.", file=sys.stderr)
            self._children.remove(child)
        else:
            sys.exit(f"The {child.name} keeps exiting; see its messages above.")

    def __exit__(self, *_: object) -> None:
        deadline = time.monotonic() + SHUTDOWN_GRACE_S
        for child in reversed(self._children):
            child.process.terminate()
        for child in self._children:
            child.wait_or_kill(deadline)
