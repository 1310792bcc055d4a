"""Keeps child processes running, and stops them all together."""

import os
import signal
import sys
import time
from contextlib import suppress
from dataclasses import dataclass, field
from subprocess import DEVNULL, Popen, TimeoutExpired
from threading import Event
from typing import Self

GRACE_S = 5
SETTLED_S = 30
MOST_EARLY_EXITS = 5


@dataclass
class Child:
    name: str
    command: list[str]
    environment: dict[str, str] = field(default_factory=dict)
    descriptors: tuple[int, ...] = ()
    optional: bool = False
    early_exits: int = 0

    def start(self) -> None:
        self.started = time.monotonic()
        environment = os.environ | self.environment
        self.process = Popen(
            self.command, env=environment, pass_fds=self.descriptors, stdin=DEVNULL, stdout=DEVNULL
        )


class Supervisor:
    def __init__(self) -> None:
        self._children: list[Child] = []
        self._stopping = Event()

    def __enter__(self) -> Self:
        for number in signal.SIGINT, signal.SIGTERM, signal.SIGHUP:
            signal.signal(number, lambda *_: self._stopping.set())
        return self

    def start(self, child: Child) -> None:
        child.start()
        self._children.append(child)

    def keep_running(self, seconds: float) -> bool:
        """Waits, and restarts any child that has exited. False once it is time to stop."""
        if self._stopping.wait(seconds):
            return False
        for child in list(self._children):
            if (status := child.process.poll()) is None:
                continue
            child.early_exits = child.early_exits + 1 if time.monotonic() < child.started + SETTLED_S else 0
            if child.early_exits < MOST_EARLY_EXITS:
                print(f"The {child.name} exited with status {status}; starting it again.", file=sys.stderr)
                child.start()
            elif child.optional:
                print(f"The {child.name} keeps exiting; going on without it.", file=sys.stderr)
                self._children.remove(child)
            else:
                sys.exit(f"The {child.name} keeps exiting; see its messages above.")
        return True

    def __exit__(self, *_: object) -> None:
        deadline = time.monotonic() + GRACE_S
        for child in reversed(self._children):
            child.process.terminate()
        for child in self._children:
            with suppress(TimeoutExpired):
                child.process.wait(max(0, deadline - time.monotonic()))
            child.process.kill()
            child.process.wait()
