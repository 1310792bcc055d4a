"""The chart's containers run here as processes, in bubblewrap, with this checkout in place of an image.

A container has its pod's user, environment, volumes and service account, and a root that it cannot write.
It shares the host's network, where each pod has a loopback address of its own.
"""

import base64
import signal
import subprocess
import sys
from contextlib import suppress

import httpx

from benchmarks.ports import free_port
from benchmarks.stack import BIN, COMMAND_TIMEOUT_S, http_get
from tests.kubernetes.chart import command_of, environment_of
from tests.support import ROOT, program

SERVICE_ACCOUNT_FOLDER = "/var/run/secrets/kubernetes.io/serviceaccount"
SYSTEM_PATHS = ["/usr", "/bin", "/lib", "/lib64", "/etc/alternatives", "/etc/ssl", "/etc/nsswitch.conf"]
IMAGE_PATHS = [*SYSTEM_PATHS, sys.base_prefix, sys.prefix, ROOT]
IMAGE_ENVIRONMENT = {"PATH": f"{BIN}:/usr/bin:/bin", "HOME": "/home/twinpath", "PYTHONUNBUFFERED": "1"}


def new_pod_address():
    """No other process on this host is given the same port, so none makes the same address of it."""
    high, low = divmod(free_port(), 256)
    return f"127.{high}.{low}.1"


class Pod:
    """This is one pod of a workload. `hosts` has the address of each Service's name, as DNS would."""

    def __init__(self, kubernetes, workload, hosts, address=None):
        self._kubernetes = kubernetes
        self._namespace = workload["metadata"]["namespace"]
        self.name = f"{workload['metadata']['name']}-0"
        self.address = address or new_pod_address()
        self.spec = workload["spec"]["template"]["spec"]
        self.container = self.spec["containers"][0]
        self._folder = kubernetes.stack.folder / self.address
        lines = [f"{its_address} {name}\n" for name, its_address in hosts.items()]
        self._hosts_file = self._write_files("etc", {"hosts": "".join(lines)}) / "hosts"
        self._volumes = {volume["name"]: self._make_volume(volume) for volume in self.spec["volumes"]}
        self._account = self._make_service_account() if self.spec["automountServiceAccountToken"] else None

    def run_to_completion(self):
        for container in self.spec.get("initContainers", []) + self.spec["containers"]:
            result = self.exec(*self._command(container), container=container)
            assert result.returncode == 0, result.stderr

    def start(self):
        sandbox = self._sandbox(self.container)
        self.process = self._kubernetes.stack.start(self.name, *sandbox, *self._command(self.container))
        return self

    def exec(self, *command, container=None, input=None):
        line = [*self._sandbox(container or self.container), *command]
        return subprocess.run(line, input=input, capture_output=True, text=True, timeout=COMMAND_TIMEOUT_S)

    def passes(self, probe_name):
        assert self.process.popen.poll() is None, self.process.log.read_text()
        probe = self.container[probe_name]
        if "exec" in probe:
            return self.exec(*probe["exec"]["command"]).returncode == 0
        with suppress(httpx.TransportError):
            url = self.url(probe["httpGet"]["port"]) + probe["httpGet"]["path"]
            return http_get(url).status_code < 400
        return False

    def url(self, port_name="http"):
        [port] = [each["containerPort"] for each in self.container["ports"] if each["name"] == port_name]
        return f"http://{self.address}:{port}"

    def terminate(self):
        """Run the preStop hook, and then send SIGTERM to bubblewrap's child, the container's process."""
        if "lifecycle" in self.container:
            assert self.exec(*self.container["lifecycle"]["preStop"]["exec"]["command"]).returncode == 0
        self.process.family()[1].send_signal(signal.SIGTERM)

    def wait_for_exit(self):
        return self.process.popen.wait(self.spec["terminationGracePeriodSeconds"])

    def _command(self, container):
        """With no network of its own, a pod that listened on every address would take the host's ports."""
        words = command_of(container, self._environment(container))
        return [self.address if word == "0.0.0.0" else word for word in words]

    def _environment(self, container):
        fields = {"status.podIP": self.address, "metadata.name": self.name, "spec.nodeName": "gpu-1"}
        api_server = {
            "KUBERNETES_SERVICE_HOST": "127.0.0.1",
            "KUBERNETES_SERVICE_PORT": self._kubernetes.port,
        }
        return environment_of(container, fields, self._read_secret, IMAGE_ENVIRONMENT | api_server)

    def _sandbox(self, container):
        user = self.spec["securityContext"]
        line = [program("bwrap"), "--unshare-user", "--uid", user["runAsUser"], "--gid", user["runAsGroup"]]
        line += ["--dev", "/dev", "--ro-bind", "/proc", "/proc", "--ro-bind", self._hosts_file, "/etc/hosts"]
        for mount in container["volumeMounts"]:
            bind = "--ro-bind" if mount.get("readOnly") else "--bind"
            line += [bind, self._volumes[mount["name"]], mount["mountPath"]]
        if self._account:
            line += ["--ro-bind", self._account, SERVICE_ACCOUNT_FOLDER]
        for path in IMAGE_PATHS:  # These come after the volumes, since the checkout may be under /tmp.
            line += ["--ro-bind-try", path, path]
        line += ["--remount-ro", "/", "--chdir", "/", "--clearenv"]
        for name, value in self._environment(container).items():
            line += ["--setenv", name, value]
        return [str(word) for word in line]

    def _make_volume(self, volume):
        files = {}
        if "hostPath" in volume:
            return volume["hostPath"]["path"]
        if "configMap" in volume:
            files = self._get("configmaps", volume["configMap"]["name"])["data"]
        elif "secret" in volume:
            name = volume["secret"]["secretName"]
            files = {item["path"]: self._read_secret(name, item["key"]) for item in volume["secret"]["items"]}
        return self._write_files(volume["name"], files)

    def _make_service_account(self):
        files = {
            "token": self._kubernetes.token_of(self.spec["serviceAccountName"], self._namespace),
            "ca.crt": self._kubernetes.ca_file.read_text(),
            "namespace": self._namespace,
        }
        return self._write_files("service-account", files)

    def _write_files(self, folder_name, files):
        folder = self._folder / folder_name
        folder.mkdir(parents=True)
        for name, text in files.items():
            (folder / name).write_text(text)
        return folder

    def _read_secret(self, name, key):
        return base64.b64decode(self._get("secrets", name)["data"][key]).decode()

    def _get(self, resource, name):
        path = f"/api/v1/namespaces/{self._namespace}/{resource}/{name}"
        return self._kubernetes.client.get(path).raise_for_status().json()
