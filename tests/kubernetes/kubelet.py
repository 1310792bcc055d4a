"""Plays the scheduler and the kubelet: each pod's command runs as a process, on its own loopback address."""

import signal
import time
from itertools import count
from threading import Event, Thread

from benchmarks.stack import answers_ok
from tests.kubernetes.pods import running

POLL_S = 0.2


class Kubelet:
    """It honours a container's command, env, readiness probe and preStop sleep, and restarts nothing."""

    def __init__(self, stack, pods):
        self.processes = {}
        """Each pod's process is under the pod's name, and stays here when it has ended."""
        self._stack = stack
        self._pods = pods
        self._addresses = (f"127.0.1.{number}" for number in count(1))
        self._stop_at = {}
        self._stopped = Event()
        self._failure = None
        self._thread = Thread(target=self._run, daemon=True)

    def __enter__(self):
        self._thread.start()
        return self

    def __exit__(self, *_):
        self._stopped.set()
        self._thread.join()
        if self._failure:
            raise self._failure

    def _run(self):
        try:
            while not self._stopped.wait(POLL_S):
                for pod in self._pods.listed():
                    self._tend(pod)
        except Exception as error:
            self._failure = error

    def _tend(self, pod):
        name = pod["metadata"]["name"]
        [container] = pod["spec"]["containers"]
        if name not in self.processes:
            self._start(name, container)
        elif "deletionTimestamp" in pod["metadata"]:
            self._terminate(name, container)
        else:
            self._probe(name, container, pod["status"])

    def _start(self, name, container):
        address = next(self._addresses)
        self._pods.bind(name, f"node-{address.rpartition('.')[2]}")
        command = [word.replace("$(POD_IP)", address) for word in container["command"]]
        environment = {each["name"]: each["value"] for each in container.get("env", []) if "value" in each}
        self.processes[name] = self._stack.start(name, *command, **environment)
        self._pods.set_status(name, running(address, ready=False))

    def _probe(self, name, container, status):
        probe = container["readinessProbe"]["httpGet"]
        is_ready = answers_ok(f"http://{status['podIP']}:{probe['port']}{probe['path']}")
        if status["conditions"][0]["status"] == str(is_ready):
            return
        if is_ready:
            self.processes[name].remember_family()
        self._pods.set_status(name, running(status["podIP"], is_ready))

    def _terminate(self, name, container):
        process = self.processes[name]
        sleep_s = container["lifecycle"]["preStop"]["sleep"]["seconds"]
        stop_at = self._stop_at.setdefault(name, time.monotonic() + sleep_s)
        if process.popen.poll() is not None:
            process.kill()
            self._pods.remove(name)
        elif stop_at is not None and time.monotonic() >= stop_at:
            process.popen.send_signal(signal.SIGTERM)
            self._stop_at[name] = None
