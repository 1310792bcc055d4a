"""Lists and watches pods through the Kubernetes client library."""

import json
import os
from collections.abc import Iterator
from http import HTTPStatus
from pathlib import Path
from typing import Any

import yaml
from kubernetes import client, config, watch
from kubernetes.client.exceptions import ApiException
from kubernetes.config.config_exception import ConfigException

from twin.errors import InputError

Json = dict[str, Any]
OWN_NAMESPACE_FILE = Path("/var/run/secrets/kubernetes.io/serviceaccount/namespace")
CONNECT_TIMEOUT_S = 5
LIST_TIMEOUT_S = 30
WATCH_FOR_S = 30
"""The server ends each watch after this long, so a connection that stays silent for longer is broken."""
_MENDS = {
    HTTPStatus.BAD_REQUEST: "write --kubernetes as a label selector, such as app=vllm",
    HTTPStatus.UNAUTHORIZED: "check the credentials in KUBECONFIG, or the pod's service account",
    HTTPStatus.FORBIDDEN: "give the account a Role to list and watch pods, or choose another --namespace",
}


class WatchExpired(Exception):
    """The server no longer has the changes since the watch's version, so the pods must be listed again."""


class PodApi:
    """A refusal that trying again will not mend is an InputError. Any other failure is the library's."""

    def __init__(self) -> None:
        """Use KUBECONFIG if it is set, or else the pod's own service account, or else ~/.kube/config."""
        configuration = client.Configuration()
        is_in_cluster = os.environ.get("KUBERNETES_SERVICE_HOST") and not os.environ.get("KUBECONFIG")
        self.own_namespace = _load_in_cluster(configuration) if is_in_cluster else _load_file(configuration)
        configuration.retries = 0  # The caller tries again, and reports the failure meanwhile.
        self.server: str = configuration.host
        self._core = client.CoreV1Api(client.ApiClient(configuration))

    def list(self, namespace: str, selector: str) -> Json:
        timeouts_s = (CONNECT_TIMEOUT_S, LIST_TIMEOUT_S)
        try:
            response: Any = self._core.list_namespaced_pod(
                namespace, label_selector=selector, _preload_content=False, _request_timeout=timeouts_s
            )
        except ApiException as error:
            raise _failure(error.status, error.body) from None
        pods: Json = json.loads(response.data)
        return pods

    def watch(self, namespace: str, selector: str, since_version: str) -> Iterator[Json]:
        """Yield each event after that version, until the server ends the watch."""
        try:
            yield from watch.Watch().stream(
                self._core.list_namespaced_pod,
                namespace,
                label_selector=selector,
                resource_version=since_version,
                allow_watch_bookmarks=True,
                timeout_seconds=WATCH_FOR_S,
                deserialize=False,
                _request_timeout=(CONNECT_TIMEOUT_S, WATCH_FOR_S + CONNECT_TIMEOUT_S),
            )
        except ApiException as error:
            raise _failure(error.status, error.body) from None


def _load_in_cluster(configuration: client.Configuration) -> str:
    """Load the service account, and return its namespace."""
    try:
        config.load_incluster_config(configuration)
        return OWN_NAMESPACE_FILE.read_text().strip()
    except (ConfigException, OSError) as error:
        raise InputError(
            f"this pod has no service account to watch pods with ({error}); "
            "set automountServiceAccountToken: true"
        ) from None


def _load_file(configuration: client.Configuration) -> str:
    """Load the current context, and return its namespace."""
    path = os.environ.get("KUBECONFIG") or "~/.kube/config"
    try:
        config.load_kube_config(path, client_configuration=configuration, persist_config=False)
        _, context = config.list_kube_config_contexts(path)
    except yaml.YAMLError:  # Its message would quote the file, and so perhaps a secret.
        raise InputError(f"the kubeconfig {path} is not valid YAML") from None
    except (ConfigException, OSError, ValueError, TypeError, AttributeError) as error:
        raise InputError(
            f"cannot use the kubeconfig {path} ({error}); set KUBECONFIG, or run this in a pod"
        ) from None
    return str(context["context"].get("namespace") or "default")


def _failure(status: int | None, body: str | bytes | None) -> Exception:
    if status == HTTPStatus.GONE:
        return WatchExpired()
    try:
        message = json.loads(body or "")["message"]
    except (ValueError, KeyError, TypeError):
        message = f"it answered with status {status}"
    if status in _MENDS:
        return InputError(f"Kubernetes refuses to show the pods: {message}; {_MENDS[HTTPStatus(status)]}")
    return ConnectionError(message)
