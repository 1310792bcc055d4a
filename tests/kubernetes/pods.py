"""Pods as people write them, and a test's way to play the kubelet's part for them by hand."""

from uuid import uuid4

LWS = "leaderworkerset.sigs.k8s.io/"
SELECTOR = "app=engine"


def pod(name, role=None, node="node-1", labels=None, annotations=None, **container):
    """Return the manifest of a pod with one container."""
    role_label = {"llm-d.ai/role": role} if role else {}
    return {
        "metadata": {
            "name": name,
            "labels": {"app": "engine"} | role_label | (labels or {}),
            "annotations": annotations or {},
        },
        "spec": {"nodeName": node, "containers": [{"name": "main", "image": "engine"} | container]},
    }


def group_member(set_name, index, size, role, **container):
    """Return a pod of a LeaderWorkerSet's first group. Only the leader has the labels that select it."""
    name = f"{set_name}-0-{index}" if index else f"{set_name}-0"
    labels = {f"{LWS}name": set_name, f"{LWS}group-index": "0", f"{LWS}worker-index": str(index)}
    member = pod(name, role, f"node-{name}", labels, {f"{LWS}size": str(size)}, **container)
    if index:
        member["metadata"]["labels"] = labels
    return member


def running(ip="127.0.0.1", ready=True):
    return {"phase": "Running", "podIP": ip, "conditions": [{"type": "Ready", "status": str(ready)}]}


def as_listed(manifest, status=None, **metadata):
    """Return the pod as an API server would list it."""
    known = {"namespace": "default", "uid": str(uuid4())} | metadata
    return manifest | {"metadata": manifest["metadata"] | known, "status": status or running()}


class Pods:
    """These are the pods of a new namespace."""

    def __init__(self, api_server):
        self.namespace = api_server.new_namespace()
        self._client = api_server.client
        self._path = f"/api/v1/namespaces/{self.namespace}/pods"

    def listed(self):
        return self._client.get(self._path).raise_for_status().json()["items"]

    def add(self, manifest, **status):
        self._client.post(self._path, json=manifest).raise_for_status()
        self.set_status(manifest["metadata"]["name"], running(**status))

    def bind(self, name, node):
        binding = {"metadata": {"name": name}, "target": {"kind": "Node", "name": node}}
        self._client.post(f"{self._path}/{name}/binding", json=binding).raise_for_status()

    def set_status(self, name, status):
        headers = {"Content-Type": "application/merge-patch+json"}
        path = f"{self._path}/{name}/status"
        self._client.patch(path, json={"status": status}, headers=headers).raise_for_status()

    def terminate(self, name):
        """Delete the pod as a controller does. It stays listed until `remove`."""
        self._client.delete(f"{self._path}/{name}").raise_for_status()

    def remove(self, name):
        self._client.delete(f"{self._path}/{name}", params={"gracePeriodSeconds": 0}).raise_for_status()
