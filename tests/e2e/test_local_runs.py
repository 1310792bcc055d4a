"""A command's workers end with it, however it ends."""

import signal

import psutil
import pytest

from benchmarks.stack import eventually

LONG_RUN = ["twinpath", "whatif", "run", "paper-27b", "--set", "workload.agents=4000", "--seeds", 32]


def have_ended(processes):
    """An orphan that has ended stays a zombie until the init process reaps it."""
    _, alive = psutil.wait_procs(processes, timeout=0)
    return all(each.status() == psutil.STATUS_ZOMBIE for each in alive)


def start_long_run(stack):
    """Return the command, and the first of its workers once that is simulating."""
    command = stack.start("run", *LONG_RUN)

    def busy_workers():
        workers = [each for each in command.family() if "--multiprocessing-fork" in each.cmdline()]
        return [each for each in workers if each.num_threads() > 1]

    worker, *_ = eventually(busy_workers)
    command.remember_family()
    return command, worker


@pytest.mark.parametrize(
    ("stop", "status"), [(signal.SIGTERM, 143), (signal.SIGINT, 130), (signal.SIGKILL, -signal.SIGKILL)]
)
def test_a_local_whatif_leaves_no_worker(stack, stop, status):
    command, _ = start_long_run(stack)
    children = command.family()[1:]
    command.popen.send_signal(stop)
    assert command.popen.wait(60) == status
    eventually(lambda: have_ended(children), within_s=30)
    log = command.log.read_text()
    assert "Traceback" not in log
    assert "Warning: this simulates about" in log


def test_a_worker_that_dies_ends_the_command_with_one_message(stack):
    command, worker = start_long_run(stack)
    worker.kill()
    assert command.popen.wait(60) == 2
    assert "error: a worker process died" in command.log.read_text()


def test_the_control_planes_processes_end_when_up_is_killed(stack):
    up = stack.start_twinpath_up()
    up.remember_family()
    children = up.family()[1:]
    up.popen.kill()
    assert len(children) == 4
    eventually(lambda: have_ended(children), within_s=60)
