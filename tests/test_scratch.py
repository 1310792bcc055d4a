"""A run removes the scratch folders of dead runs, and nothing else."""

import errno
import fcntl
import os
import shutil
import signal
import socket
import subprocess
import sys
import time

import pytest

from twin.io.scratch import ABANDONED_AFTER_S, scratch_folder

HOLD_A_FOLDER = """
import pathlib, sys
from twin.io.scratch import scratch_folder
with scratch_folder(pathlib.Path(sys.argv[1])) as folder:
    (folder / "block").write_text("data")
    print(folder.name, flush=True)
    sys.stdin.read()
"""


@pytest.fixture
def other_run(tmp_path):
    """Yield another process, and the scratch folder that it holds."""
    command = [sys.executable, "-c", HOLD_A_FOLDER, tmp_path]
    with subprocess.Popen(command, stdin=subprocess.PIPE, stdout=subprocess.PIPE, text=True) as process:
        yield process, tmp_path / process.stdout.readline().strip()
        process.kill()


def left_after_a_run(parent):
    with scratch_folder(parent):
        pass
    return set(parent.iterdir())


def make_old(folder):
    long_ago = time.time() - ABANDONED_AFTER_S - 1
    os.utime(folder, (long_ago, long_ago))


def test_only_a_dead_run_s_folder_is_removed(tmp_path, other_run):
    process, folder = other_run
    copy = shutil.copytree(folder, tmp_path / "twinpath-copy")
    notes = tmp_path / "twinpath-notes"
    notes.mkdir()
    (notes / "block").write_text("mine")
    link = tmp_path / "twinpath-link"
    link.symlink_to(notes)
    file = tmp_path / "twinpath-report.json"
    file.write_text("mine")
    for each in folder, copy, notes:
        make_old(each)
    process.send_signal(signal.SIGSTOP)
    assert left_after_a_run(tmp_path) == {folder, copy, notes, link, file}
    assert (folder / "block").exists()

    process.kill()
    process.wait()
    assert left_after_a_run(tmp_path) == {copy, notes, link, file}
    assert (copy / "block").exists()
    assert (notes / "block").exists()


def test_another_host_s_folder_is_judged_by_its_age(tmp_path, other_run, monkeypatch):
    """A lock that this host cannot see looks the same as a dead run's."""
    process, folder = other_run
    process.kill()
    process.wait()
    monkeypatch.setattr(socket, "gethostname", lambda: "elsewhere")
    assert left_after_a_run(tmp_path) == {folder}
    make_old(folder)
    assert left_after_a_run(tmp_path) == set()


def test_a_file_system_with_no_locks_loses_no_live_folder(tmp_path, monkeypatch):
    def unsupported(*_):
        raise OSError(errno.ENOSYS, "Function not implemented")

    monkeypatch.setattr(fcntl, "flock", unsupported)
    with scratch_folder(tmp_path) as folder:
        assert left_after_a_run(tmp_path) == {folder}
    assert not folder.exists()
