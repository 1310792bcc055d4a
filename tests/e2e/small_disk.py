"""A small disk that a test can fill: a tmpfs, in a mount namespace of its own."""

import os
import shlex
import subprocess
from pathlib import Path

import pytest

from benchmarks.stack import BIN, eventually
from tests.support import lacks, program


class SmallDisk:
    """The stack's `twinpath` commands see the disk at `path`. Any other process finds it at `outside`."""

    def __init__(self, stack, size_mib):
        self.path = stack.folder / "disk"
        self.path.mkdir()
        self._size_mib = size_mib
        is_root = os.geteuid() == 0
        unshare = [program("unshare"), "--mount", *([] if is_root else ["--map-root-user"])]
        # PostgreSQL may look only into a process of its own user.
        as_postgres = "setpriv --reuid nobody" if is_root else ""
        mount = f"mount -t tmpfs -o size={size_mib}m none {self.path}"
        script = f"{mount} && exec {as_postgres} sh -c 'echo ready && exec sleep infinity'"
        holder = stack.start("disk", *unshare, "sh", "-c", script)
        eventually(lambda: "ready" in holder.log.read_text() or holder.popen.poll() is not None)
        if holder.popen.poll() is not None:
            lacks(f"a mount namespace: {holder.log.read_text()}")
        self.outside = Path(f"/proc/{holder.popen.pid}/root{self.path}")
        assert self.outside.stat().st_dev != self.path.stat().st_dev

        self._inside = [program("nsenter"), f"--target={holder.popen.pid}", "--mount", f"--wd={stack.folder}"]
        if not is_root:
            self._inside += ["--user", "--preserve-credentials"]
        wrapper = stack.folder / "bin/twinpath"
        wrapper.parent.mkdir()
        wrapper.write_text(f'#!/bin/sh\nexec {shlex.join(self._inside)} {BIN}/twinpath "$@"\n')
        wrapper.chmod(0o755)
        stack.environment["PATH"] = f"{wrapper.parent}:{stack.environment['PATH']}"

    def fill(self):
        with pytest.raises(OSError, match="No space left"):
            (self.outside / "filler").write_bytes(bytes((self._size_mib + 1) * 2**20))

    def make_room(self):
        (self.outside / "filler").unlink()

    def make_read_only(self):
        subprocess.run([*self._inside, "mount", "-o", "remount,ro,bind", self.path], check=True)
