"""A real Kubernetes API server on loopback. No kubelet runs, so its pods run only if a test runs them."""

import json
import secrets
import ssl
import subprocess
from contextlib import suppress

import httpx
import yaml

from benchmarks.ports import free_port
from benchmarks.stack import eventually
from tests.support import program


class ApiServer:
    """Starts etcd and kube-apiserver as processes of the stack. `kubeconfig` is an administrator's."""

    def __init__(self, stack):
        self.stack = stack
        self.port = free_port()
        self.url = f"https://127.0.0.1:{self.port}"
        self.ca_file = stack.folder / "apiserver/apiserver.crt"
        self._admin_token = secrets.token_hex(16)
        self.process = self._start_api_server(self._start_etcd())
        self.kubeconfig = self.write_kubeconfig("admin", self._admin_token)
        eventually(self._is_ready)
        self.client = self._client()

    def restart(self):
        """Kill the API server, which breaks every watch, and start it again."""
        self.process.kill()
        self.process.start()
        eventually(self._is_ready)

    def start_controllers(self):
        """Start the real controllers that make a Deployment's or a StatefulSet's pods, and roll them."""
        return self.stack.start(
            "controllers",
            program("kube-controller-manager"),
            f"--kubeconfig={self.kubeconfig}",
            "--controllers=deployment,replicaset,statefulset",
            "--leader-elect=false",
            "--secure-port=0",
        )

    def run(self, name, *arguments, input=None):
        """Run kubectl or helm to its end, as the administrator."""
        command = [program(name), "--kubeconfig", self.kubeconfig, *map(str, arguments)]
        environment = self.stack.environment | {"HOME": str(self.stack.folder)}
        return subprocess.run(command, input=input, env=environment, capture_output=True, text=True)

    def kubectl(self, *arguments, input=None):
        """Run a kubectl command that must succeed, and return what it printed."""
        result = self.run("kubectl", *arguments, input=input)
        assert result.returncode == 0, result.stderr
        return result.stdout

    def apply(self, *objects, namespace="default"):
        documents = yaml.safe_dump_all(objects)
        self.kubectl("apply", "--namespace", namespace, "--filename", "-", input=documents)

    def new_namespace(self):
        name = f"test-{secrets.token_hex(4)}"
        self.client.post("/api/v1/namespaces", json={"metadata": {"name": name}}).raise_for_status()
        return name

    def token_of(self, service_account, namespace):
        """Return a token such as a kubelet mounts in the pods of that service account."""
        path = f"/api/v1/namespaces/{namespace}/serviceaccounts/{service_account}/token"
        return self.client.post(path, json={"spec": {}}).raise_for_status().json()["status"]["token"]

    def write_kubeconfig(self, name, token, namespace="default"):
        cluster = {"server": self.url, "certificate-authority": str(self.ca_file)}
        context = {"cluster": "test", "user": name, "namespace": namespace}
        config = {
            "apiVersion": "v1",
            "kind": "Config",
            "clusters": [{"name": "test", "cluster": cluster}],
            "users": [{"name": name, "user": {"token": token}}],
            "contexts": [{"name": name, "context": context}],
            "current-context": name,
        }
        path = self.stack.folder / f"{name}.kubeconfig"
        path.write_text(json.dumps(config))
        path.chmod(0o600)
        return path

    def _start_etcd(self):
        client_url = f"http://127.0.0.1:{free_port()}"
        peer_url = f"http://127.0.0.1:{free_port()}"
        self.stack.start(
            "etcd",
            program("etcd"),
            "--data-dir=etcd",
            f"--listen-client-urls={client_url}",
            f"--advertise-client-urls={client_url}",
            f"--listen-peer-urls={peer_url}",
            f"--initial-advertise-peer-urls={peer_url}",
            f"--initial-cluster=default={peer_url}",
        )
        return client_url

    def _start_api_server(self, etcd_url):
        folder = self.stack.folder
        (folder / "tokens.csv").write_text(f"{self._admin_token},admin,admin,system:masters\n")
        make_key = [program("openssl"), "genrsa", "-out", folder / "service-accounts.key", "2048"]
        subprocess.run(make_key, check=True, capture_output=True)
        return self.stack.start(
            "apiserver",
            program("kube-apiserver"),
            f"--etcd-servers={etcd_url}",
            "--bind-address=127.0.0.1",
            "--advertise-address=127.0.0.1",
            f"--secure-port={self.port}",
            "--cert-dir=apiserver",
            "--endpoint-reconciler-type=none",
            "--service-cluster-ip-range=10.96.0.0/16",
            "--token-auth-file=tokens.csv",
            "--authorization-mode=RBAC",
            "--service-account-issuer=https://kubernetes.default.svc",
            "--service-account-key-file=service-accounts.key",
            "--service-account-signing-key-file=service-accounts.key",
            "--disable-admission-plugins=ServiceAccount",
        )

    def _client(self):
        return httpx.Client(
            base_url=self.url,
            headers={"Authorization": f"Bearer {self._admin_token}"},
            verify=ssl.create_default_context(cafile=self.ca_file),
            trust_env=False,
            timeout=30,
        )

    def _is_ready(self):
        """The server writes its certificate as it starts, so that may be missing or half written."""
        with suppress(OSError, httpx.TransportError), self._client() as client:
            return all(client.get(path).is_success for path in ("/readyz", "/api/v1/namespaces/default"))
        return False
