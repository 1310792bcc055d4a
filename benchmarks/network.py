"""Hosts in network namespaces, with shaped links. Nothing of it outlives the process, or leaves the machine.

The process's own namespace is the storage host and the compute switch. It runs nginx, which serves the
storage folder over each host's storage link, and passes the control plane on over the compute links.
"""

import os
import subprocess
import sys
from pathlib import Path

from benchmarks.stack import PATH, Process, Stack

SWITCH = "10.78.0.254"
_INSIDE = "TWINPATH_IN_NAMESPACE"
_NGINX = """
daemon off; master_process off; user root; pid nginx.pid; error_log stderr; events {{}}
http {{
    access_log off; sendfile on; keepalive_requests 1000000;
    client_body_temp_path t; proxy_temp_path t; fastcgi_temp_path t; uwsgi_temp_path t; scgi_temp_path t;
    server {{ listen 80; root storage; dav_methods PUT DELETE; client_max_body_size 0; }}
    server {{
        listen 8000;
        location / {{
            proxy_pass {control_plane}; proxy_http_version 1.1;
            proxy_set_header Upgrade $http_upgrade; proxy_set_header Connection upgrade;
        }}
    }}
}}
"""


def unshared(*command: object) -> list[str]:
    """The command, in namespaces of its own, with loopback alone."""
    as_root = [] if os.geteuid() == 0 else ["--map-root-user"]
    prepare = 'mount -t tmpfs none /run && ip link set lo up && "$@"'
    kinds = ["--net", "--mount", "--pid", "--mount-proc", "--kill-child"]
    shell = ["env", f"PATH={PATH}", f"{_INSIDE}=1", "sh", "-c", prepare, "sh"]
    return ["unshare", *as_root, *kinds, *shell, *map(str, command)]


def enter_namespace() -> None:
    """Starts this program again inside one."""
    if _INSIDE not in os.environ:
        os.execvp("unshare", unshared(sys.executable, *sys.orig_argv[1:]))


def _run(line: str) -> None:
    subprocess.run(line.split(), check=True)


class Network:
    def __init__(self, stack: Stack, hosts: list[str], storage_gbps: float, compute_gbps: float) -> None:
        assert _INSIDE in os.environ, "it changes the network, so it must have one of its own"
        self._stack, self._numbers = stack, {host: number for number, host in enumerate(hosts, 1)}
        self.storage: Path = stack.folder / "storage"
        self.storage.mkdir()
        _run("ip link add switch mtu 9000 up type bridge")
        _run(f"ip address add {SWITCH}/24 dev switch")
        for host, number in self._numbers.items():
            _run(f"ip netns add {host}")
            for link, address in ("storage", f"10.77.{number}.1"), ("compute", self.address(host)):
                _run(f"ip link add {link}{number} mtu 9000 up type veth peer {link} mtu 9000 netns {host}")
                _run(f"ip -n {host} address add {address}/24 dev {link}")
                _run(f"ip -n {host} link set {link} up")
            _run(f"ip -n {host} link set lo up")
            _run(f"ip address add 10.77.{number}.254/24 dev storage{number}")
            _run(f"ip link set compute{number} master switch")
            self.shape(host, "storage", storage_gbps)
            self.shape(host, "compute", compute_gbps)
        (stack.folder / "nginx.conf").write_text(_NGINX.format(control_plane=stack.urls[0]))
        stack.start("nginx", "nginx", "-p", stack.folder, "-c", "nginx.conf", "-e", "stderr")

    def address(self, host: str) -> str:
        return f"10.78.0.{self._numbers[host]}"

    def storage_url(self, host: str) -> str:
        return f"http://10.77.{self._numbers[host]}.254"

    def shape(self, host: str, link: str, gbps: float) -> None:
        """What the host receives."""
        rate = f"rate {round(gbps * 1000)}mbit burst 512kb limit 16mb"
        _run(f"tc qdisc replace dev {link}{self._numbers[host]} root tbf {rate}")

    def start(self, host: str, name: str, *command: object, **environment: str) -> Process:
        line = ["ip", "netns", "exec", host, *command]
        return self._stack.start(f"{host}-{name}", *line, user=None, **environment)
