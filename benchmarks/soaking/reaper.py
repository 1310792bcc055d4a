"""Kills a soak's processes once the soak has ended, even if the soak was itself killed.

The reaper is a process of its own. It reads process ids from its standard input, and acts when that closes.
"""

import shutil
import subprocess
import sys
from contextlib import suppress
from pathlib import Path

import psutil


class Reaper:
    def __init__(self, folder: Path) -> None:
        """Start the reaper, which also removes the folder. Ctrl-C does not reach its session."""
        command = [sys.executable, "-P", __file__, str(folder)]
        self._popen = subprocess.Popen(command, stdin=subprocess.PIPE, text=True, start_new_session=True)

    def add(self, pid: int) -> None:
        print(pid, file=self._popen.stdin, flush=True)

    def close(self) -> None:
        self._popen.communicate()


def stop_family(parent: psutil.Process) -> list[psutil.Process]:
    """Stop a process and its descendants, and return them. The parent stops first, so it forks no more."""
    family = []
    with suppress(psutil.NoSuchProcess):
        parent.suspend()
        family = [parent, *parent.children(recursive=True)]
    for member in family:
        with suppress(psutil.NoSuchProcess):
            member.suspend()
    return family


def kill_all(processes: list[psutil.Process]) -> None:
    """An id that has since gone to another process is left alone, because psutil compares start times."""
    for process in processes:
        with suppress(psutil.NoSuchProcess):
            process.kill()


def main(folder: str) -> None:
    processes = []
    for line in sys.stdin:
        with suppress(psutil.NoSuchProcess):
            processes.append(psutil.Process(int(line)))
    for process in processes:
        kill_all(stop_family(process))
    shutil.rmtree(folder, ignore_errors=True)


if __name__ == "__main__":
    main(sys.argv[1])
