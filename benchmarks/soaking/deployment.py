"""Starts everything that a soak runs: a production control plane, engines, their agents and a gateway."""

from pathlib import Path

import psutil
import yaml

from benchmarks.ports import free_port, free_ports
from benchmarks.soaking.reaper import Reaper, stop_family
from benchmarks.soaking.schedule import TARGETS, Kind
from benchmarks.stack import Process, Stack, answers_ok, eventually

CLUSTER = "soak"
ENGINES = [*TARGETS[Kind.PREFILL], *TARGETS[Kind.DECODE]]
START_WITHIN_S = 300
_TWO_INSTANCES_A_POOL = ["--set=cluster.prefill.nodes=2", "--set=cluster.decode.nodes=2"]


class Deployment(Stack):
    """Agents and the gateway reach the web processes through the tap, which is to listen on `tap_port`."""

    def __init__(self) -> None:
        super().__init__()
        self._reaper = Reaper(self.folder)
        self.tap_port = free_port()
        self.web_ports = [free_port() for _ in TARGETS[Kind.WEB]]
        self.urls = [_url(port) for port in self.web_ports]
        self._gateway_port = free_port()
        self.gateway_url = _url(self._gateway_port)
        self._first_engine_port = free_ports(len(ENGINES))
        self.engine_urls = {name: _url(port) for port, name in enumerate(ENGINES, self._first_engine_port)}
        self.admin_token = ""

    def __exit__(self, failure: object, *details: object) -> None:
        try:
            super().__exit__(failure, *details)
        finally:
            self._reaper.close()

    def start(self, name: str, *command: object, user: str | None = None, **environment: str) -> Process:
        process = super().start(name, *command, user=user, **environment)
        self._reaper.add(process.popen.pid)
        return process

    def restart(self, name: str) -> None:
        self.processes[name].start()
        self._reaper.add(self.processes[name].popen.pid)

    def stop(self, name: str) -> list[psutil.Process]:
        """Stop a process and its descendants, and return them. Stopped, they could outlive their parent."""
        family = stop_family(psutil.Process(self.processes[name].popen.pid))
        for member in family:
            self._reaper.add(member.pid)
        return family

    def heartbeat(self, name: str) -> Path:
        """Return the file that a worker touches when it finishes a task, or the clock when it sends one."""
        return self.folder / f"{name}.heartbeat"

    def start_everything(self) -> None:
        self._start_engines()
        self._start_control_plane()
        self.admin_token = self.token("admin")
        pages = [f"{url}/readyz" for url in self.urls] + [
            f"{url}/health" for url in self.engine_urls.values()
        ]
        eventually(lambda: self._all_answer(pages), START_WITHIN_S)

        [cluster] = yaml.safe_load((self.folder / f"{ENGINES[0]}.yaml").read_text())["clusters"]
        with self.client(self.admin_token) as api:
            api.post("clusters", json=cluster).raise_for_status()
            reply = api.post("tokens", json={"name": "agents", "role": "agent"})
            agent_token = reply.raise_for_status().json()["token"]
        joining = ["--server", _url(self.tap_port), "--cluster", CLUSTER]
        for instance in cluster["instances"]:
            name = instance["name"]
            [node] = instance["nodes"]
            command = ["twinpath-agent", "run", *joining, "--name", node, "--role", instance["role"]]
            command += ["--sysfs", f"sys/{node}", "--nic", "storage0=storage"]
            command += ["--engine", f"{name}={instance['url']}", "--spool", f"{node}.spool"]
            self.start(f"agent-{name}", *command, TWINPATH_TOKEN=agent_token)
        gateway = ["twinpath-agent", "gateway", *joining, "--port", self._gateway_port]
        self.start("gateway", *gateway, TWINPATH_TOKEN=agent_token)

    def _all_answer(self, pages: list[str]) -> bool:
        for name, process in self.processes.items():
            assert process.popen.poll() is None, f"{name} has ended before any fault."
        return all(map(answers_ok, pages))

    def _start_engines(self) -> None:
        command = ["twinpath-agent", "emulate", "paper-27b", *_TWO_INSTANCES_A_POOL, "--cluster", CLUSTER]
        command += ["--port", str(self._first_engine_port), "--store", "store", "--sysfs", "sys"]
        for name in ENGINES:
            self.start(name, *command, "--instance", name, "--manifest", f"{name}.yaml")

    def _start_control_plane(self) -> None:
        self.start_stores()
        self.output("migrate")
        for kind in Kind.CLOCK, Kind.WORKER:
            for name in TARGETS[kind]:
                self.start(name, "twinpath", "serve", kind, TWINPATH_HEARTBEAT=str(self.heartbeat(name)))
        for name, port in zip(TARGETS[Kind.WEB], self.web_ports, strict=True):
            self.start(name, "twinpath", "serve", "web", "--port", port)


def _url(port: int) -> str:
    return f"http://127.0.0.1:{port}"
