"""These tests kill and interrupt `twinpath up`, and the supervisor that it is made of."""

import os
import signal
import sys
from contextlib import suppress
from pathlib import Path

import psutil
import pytest

from benchmarks.ports import free_port
from benchmarks.stack import Process, eventually
from tests.support import program

STUBBORN_CHILD = """
import signal, subprocess
signal.signal(signal.SIGTERM, signal.SIG_IGN)
subprocess.run(["sleep", "600"])
"""
SUPERVISOR = """
from controlplane.cli import child
from controlplane.cli.supervisor import ChildProcess, Supervisor
with Supervisor() as supervisor:
    supervisor.start(ChildProcess("stubborn child", child.command("stubborn")))
    supervisor.run_until_stopped()
"""
KILLED_BEFORE_A_MIGRATION_IS_RECORDED = """
import os
from django.db.migrations.recorder import MigrationRecorder
from controlplane.cli.bootstrap import start_django
record = MigrationRecorder.record_applied
def record_or_die(recorder, app, name):
    if app == "policies":  # Django records this one after it has committed it.
        os.kill(os.getpid(), 9)
    record(recorder, app, name)
MigrationRecorder.record_applied = record_or_die
start_django(migrate=True)
"""


def start_as_a_job(stack, *command, **environment):
    """Start the command in a process group of its own, with no signal ignored, as a terminal's shell does."""
    line = ["env", "--default-signal", *command]
    options = {"env": stack.environment | environment, "cwd": stack.folder, "start_new_session": True}
    name = f"job-{len(stack.processes)}"
    stack.processes[name] = Process(line, stack.folder / f"{name}.log", **options)
    return stack.processes[name]


def wait_until_running(up):
    eventually(lambda: "Sign in" in up.log.read_text() or up.popen.poll() is not None)
    assert "Sign in" in up.log.read_text()


def is_alive(process):
    with suppress(psutil.NoSuchProcess):
        return process.is_running() and process.status() != psutil.STATUS_ZOMBIE
    return False


def wait_until_gone(family):
    eventually(lambda: not any(map(is_alive, family)), within_s=30)


def interrupt(job, number):
    """Send the signal to the job's whole group until it has ended, as an impatient user does."""
    family = job.family()
    job.remember_family()

    def has_ended():
        os.killpg(job.popen.pid, number)
        return job.popen.poll() is not None

    eventually(has_ended)
    wait_until_gone(family)
    assert "Traceback" not in job.log.read_text()


def test_no_descendant_outlives_its_parent_and_a_childs_death_is_reported(stack, write):
    folder = write("stubborn.py", STUBBORN_CHILD).parent
    job = start_as_a_job(stack, sys.executable, "-c", SUPERVISOR, PYTHONPATH=str(folder))
    eventually(lambda: len(job.family()) == 3)
    job.remember_family()
    _, child, grandchild = job.family()
    child.kill()
    wait_until_gone([grandchild])
    eventually(lambda: "The stubborn child was ended by signal 9; starting it again" in job.log.read_text())

    eventually(lambda: len(job.family()) == 3)
    job.remember_family()
    family = job.family()
    job.popen.kill()
    wait_until_gone(family)


def test_a_migration_of_postgresql_that_is_killed_can_be_run_again_and_twice_at_once(stack):
    program("initdb")
    program("redis-server")
    stack.start_stores()
    killed = start_as_a_job(stack, sys.executable, "-c", KILLED_BEFORE_A_MIGRATION_IS_RECORDED)
    assert killed.popen.wait() == -signal.SIGKILL
    both = [start_as_a_job(stack, "twinpath", "migrate") for _ in range(2)]
    for each in both:
        assert each.popen.wait() == 0, each.log.read_text()
    assert stack.token("viewer")


def test_a_home_has_one_control_plane_which_kill_9_frees(stack):
    killed_early = start_as_a_job(stack, sys.executable, "-c", KILLED_BEFORE_A_MIGRATION_IS_RECORDED)
    assert killed_early.popen.wait() == -signal.SIGKILL
    port = free_port()
    first = start_as_a_job(stack, "twinpath", "up", "--no-demo", "--port", port)
    wait_until_running(first)
    for second_port in port, free_port():
        refused = stack.run("up", "--port", second_port)
        assert refused.returncode == 2
        assert f"(process {first.popen.pid}, serving http://127.0.0.1:{port})" in refused.stderr

    first.remember_family()
    family = first.family()
    for child in family[1:]:
        child.suspend()  # A child that is stuck acts on no polite request.
    first.popen.kill()
    second = start_as_a_job(stack, "twinpath", "up", "--no-demo", "--port", port)
    wait_until_running(second)
    wait_until_gone(family)
    interrupt(second, signal.SIGINT)
    assert second.popen.returncode == 0


def is_importing(process):
    with suppress(OSError):
        return "pydantic_core" in Path(f"/proc/{process.pid}/maps").read_text()


@pytest.mark.parametrize("importers", [slice(0, 1), slice(1, None)], ids=["itself", "its children"])
def test_ctrl_c_during_the_imports_prints_no_traceback(stack, importers):
    job = start_as_a_job(stack, "twinpath", "up", "--no-demo", "--port", free_port())
    eventually(lambda: any(map(is_importing, job.family()[importers])))
    interrupt(job, signal.SIGINT)
