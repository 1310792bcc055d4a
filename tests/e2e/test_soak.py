"""The short form of the soak, and its promise to leave no process behind."""

import subprocess
import sys
from pathlib import Path
from signal import SIGKILL, SIGTERM

import psutil
import pytest

from benchmarks.soaking.injector import is_alive
from benchmarks.soaking.schedule import ROUND
from benchmarks.stack import eventually
from tests.support import ROOT, program

PAUSES_A_FAMILY = """
import time
from benchmarks.soaking.deployment import Deployment
from benchmarks.stack import eventually

with Deployment() as deployment:
    process = deployment.start("parent", "sh", "-c", "setsid sleep 600 & wait")
    eventually(lambda: len(process.family()) == 2)
    print(deployment.folder, *(each.pid for each in deployment.stop("parent")), flush=True)
    time.sleep(600)
"""


def test_nothing_is_harmed_when_each_kind_of_process_is_killed_and_paused():
    program("initdb")
    program("redis-server")
    command = [sys.executable, "-m", "benchmarks.soak", "--faults", str(ROUND), "--seed", "1"]
    result = subprocess.run(command, cwd=ROOT, capture_output=True, text=True)
    assert result.returncode == 0, result.stdout + result.stderr
    assert f"{ROUND} faults took" in result.stdout


@pytest.mark.parametrize("signal", [SIGTERM, SIGKILL], ids=lambda signal: signal.name)
def test_a_soak_that_is_ended_during_a_pause_leaves_nothing_behind(signal):
    with subprocess.Popen(
        [sys.executable, "-c", PAUSES_A_FAMILY], cwd=ROOT, stdout=subprocess.PIPE, text=True
    ) as soak:
        folder, *pids = soak.stdout.readline().split()
        family = [psutil.Process(int(pid)) for pid in pids]
        eventually(lambda: [member.status() for member in family] == [psutil.STATUS_STOPPED] * 2)
        soak.send_signal(signal)
    eventually(lambda: not any(map(is_alive, family)) and not Path(folder).exists())
