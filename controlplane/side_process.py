"""Calls a function of the twin in a process of its own, and waits for it.

Reading a large trace or making a prediction takes a core for seconds, and memory that Python would not give
back. It would slow a server's pages, sockets or ticks. The processes are both ours, so they exchange pickles.
"""

import os
import pickle
import subprocess
import sys
from collections.abc import Callable
from threading import BoundedSemaphore
from typing import TypeVar, TypeVarTuple

from twin.errors import InputError

Result = TypeVar("Result")
Arguments = TypeVarTuple("Arguments")

MAX_AT_ONCE = 2
"""A server has this many side processes at a time, which bounds the memory that they take."""
NICENESS = 10

_turns = BoundedSemaphore(MAX_AT_ONCE)


def call(function: Callable[[*Arguments], Result], *arguments: *Arguments) -> Result:
    """Return the function's result, or raise its InputError. Its module must not need Django."""
    # -P keeps modules in the working directory from shadowing ours.
    command = [sys.executable, "-P", "-m", __name__]
    with _turns:
        child = subprocess.run(command, input=pickle.dumps((function, arguments)), stdout=subprocess.PIPE)
    if child.returncode < 0:
        raise InputError("the work was killed, perhaps since the server lacks the memory for its input")
    child.check_returncode()
    result: Result | InputError = pickle.loads(child.stdout)
    if isinstance(result, InputError):
        raise result
    return result


def _serve_one_call() -> None:
    os.nice(NICENESS)
    function, arguments = pickle.load(sys.stdin.buffer)
    try:
        result = function(*arguments)
    except InputError as error:
        result = InputError(str(error))
    pickle.dump(result, sys.stdout.buffer)


if __name__ == "__main__":
    _serve_one_call()
