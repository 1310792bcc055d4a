"""Hosts in network namespaces, with shaped links. Nothing of it outlives the process, or leaves the machine.

The process's own namespace is the storage host and the compute switch. It runs nginx, which serves the
storage folder over each host's storage link, and passes the control plane on over the compute links.
"""

import os
import subprocess
import sys
from pathlib import Path

from benchmarks.stack import PATH, Process, Stack

SWITCH_ADDRESS = "10.78.0.254"
CONTROL_PLANE_URL = f"http://{SWITCH_ADDRESS}:8000"
"""The hosts reach the control plane at this URL, through nginx."""
_INSIDE_VARIABLE = "TWINPATH_IN_NAMESPACE"
_NGINX_CONFIG = """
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
    """Return a command line that runs the command in namespaces of its own, with loopback alone."""
    unshare = ["unshare", "--net", "--mount", "--pid", "--mount-proc", "--kill-child"]
    if os.geteuid() != 0:
        unshare.append("--map-root-user")
    environment = ["env", f"PATH={PATH}", f"{_INSIDE_VARIABLE}=1"]
    prepare_then_run = ["sh", "-c", 'mount -t tmpfs none /run && ip link set lo up && "$@"', "sh"]
    return [*unshare, *environment, *prepare_then_run, *map(str, command)]


def enter_namespace() -> None:
    """Start this program again in namespaces of its own, unless it is already in them."""
    if _INSIDE_VARIABLE not in os.environ:
        os.execvp("unshare", unshared(sys.executable, *sys.orig_argv[1:]))


def nic_options(storage_gbps: float, compute_gbps: float) -> list[str]:
    """Return the options that tell a host's node agent about its two links."""
    return ["--nic", f"storage=storage@{storage_gbps}", "--nic", f"compute=compute@{compute_gbps}"]


class NamespaceNetwork:
    """Each host has a link named `storage` and one named `compute`."""

    def __init__(self, stack: Stack, hosts: list[str], storage_gbps: float, compute_gbps: float) -> None:
        assert _INSIDE_VARIABLE in os.environ, "Call enter_namespace() first, since this changes the network."
        self._stack = stack
        self._host_numbers = {host: number for number, host in enumerate(hosts, 1)}
        self.storage: Path = stack.folder / "storage"
        self.storage.mkdir()
        _run("ip link add switch mtu 9000 up type bridge")
        _run(f"ip address add {SWITCH_ADDRESS}/24 dev switch")
        for host in hosts:
            self._add_host(host)
            self.shape(host, "storage", storage_gbps)
            self.shape(host, "compute", compute_gbps)
        (stack.folder / "nginx.conf").write_text(_NGINX_CONFIG.format(control_plane=stack.urls[0]))
        stack.start("nginx", "nginx", "-p", stack.folder, "-c", "nginx.conf", "-e", "stderr")

    def address(self, host: str) -> str:
        """Return the host's address on the compute network."""
        return f"10.78.0.{self._host_numbers[host]}"

    def storage_url(self, host: str) -> str:
        return f"http://10.77.{self._host_numbers[host]}.254"

    def shape(self, host: str, link: str, gbps: float) -> None:
        """Limit the rate at which the host receives over that link."""
        rate = f"rate {round(gbps * 1000)}mbit burst 512kb limit 16mb"
        _run(f"tc qdisc replace dev {link}{self._host_numbers[host]} root tbf {rate}")

    def start(self, host: str, name: str, *command: object, **environment: str) -> Process:
        """Start the command on the host, as the stack's process `HOST-NAME`."""
        on_host = ["ip", "netns", "exec", host, *command]
        return self._stack.start(f"{host}-{name}", *on_host, user=None, **environment)

    def _add_host(self, host: str) -> None:
        """Give the host a namespace and its links. Their ends here carry its number, as in `storage1`."""
        number = self._host_numbers[host]
        _run(f"ip netns add {host}")
        _run(f"ip -n {host} link set lo up")
        addresses = {"storage": f"10.77.{number}.1", "compute": self.address(host)}
        for link, address in addresses.items():
            _run(f"ip link add {link}{number} mtu 9000 up type veth peer {link} mtu 9000 netns {host}")
            _run(f"ip -n {host} address add {address}/24 dev {link}")
            _run(f"ip -n {host} link set {link} up")
        _run(f"ip address add 10.77.{number}.254/24 dev storage{number}")
        _run(f"ip link set compute{number} master switch")


def _run(command_line: str) -> None:
    subprocess.run(command_line.split(), check=True)
