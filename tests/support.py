"""Helpers that more than one folder of tests needs."""

import os
import shutil
import subprocess
from pathlib import Path

import pytest

import twin
from benchmarks.network import unshared
from benchmarks.stack import BIN, PATH, eventually

ROOT = Path(__file__).parent.parent
TURNS = "trajectory,input_tokens,output_tokens,hit_tokens,think_time_s\n"


def play(scenario="paper-27b", policy=None, trace=None, **settings):
    """Simulate `scenario_of` the same arguments."""
    return twin.simulate(scenario_of(scenario, policy, trace, **settings))


def scenario_of(scenario="paper-27b", policy=None, trace=None, **settings):
    """Load a scenario, in which `workload__agents=8` stands for `--set workload.agents=8`."""
    pairs = [f"{key.replace('__', '.')}={value}" for key, value in settings.items()]
    return twin.load_scenario(scenario, trace, policy, pairs)


def command(name, *arguments, **environment):
    """Run one of Twinpath's commands to its end."""
    line = [BIN / name, *map(str, arguments)]
    return subprocess.run(line, env=os.environ | environment, capture_output=True, text=True, timeout=120)


def assert_contains(new, old, where=""):
    """A later version may add keys, but must keep every value."""
    if isinstance(old, dict):
        for key, value in old.items():
            assert key in new, f"{where} has lost {key}"
            assert_contains(new[key], value, f"{where}.{key}")
    elif isinstance(old, list):
        for position, (new_item, old_item) in enumerate(zip(new, old, strict=True)):
            assert_contains(new_item, old_item, f"{where}[{position}]")
    else:
        assert new == old, f"{where} was {old!r}, and is {new!r}"


def lacks(what):
    """End a test that needs something which is not here: skip it, or in CI fail it."""
    if os.environ.get("CI"):
        pytest.fail(f"needs {what}")
    pytest.skip(f"needs {what}")


def program(*names):
    """Return the path of the first of these programs that is installed."""
    for name in names:
        if found := shutil.which(name, path=PATH):
            return found
    return lacks(names[0])


class Namespace:
    """A network with loopback alone, for a stack's processes."""

    def __init__(self, stack):
        program("ip")
        self.stack = stack
        hold = "mkdir /run/sys && mount -t sysfs none /run/sys && echo ready && sleep infinity"
        holder = stack.start("namespace", *unshared("sh", "-c", hold))
        self.sysfs = Path(f"/proc/{holder.popen.pid}/root/run/sys")
        """This shows the namespace's own interfaces to a process outside it."""
        eventually(lambda: "ready" in holder.log.read_text() or holder.popen.poll() is not None)
        if holder.popen.poll() is not None:
            lacks(f"namespaces: {holder.log.read_text()}")
        self._inside = [program("nsenter"), "--target", holder.popen.pid, "--net"]
        if "--map-root-user" in holder.command:
            self._inside += ["--user", "--preserve-credentials"]

    def start(self, name, *command, **environment):
        (self.stack.folder / f"{name}.log").write_text("")
        return self.stack.start(name, *self._inside, *command, **environment)
