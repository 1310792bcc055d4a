"""Keeps the pods of one namespace and selector current, through any break in the watch."""

import random
import time
from collections.abc import Callable
from threading import Event, Thread

from urllib3.exceptions import MaxRetryError

from agents.kubernetes.api import Json, PodApi, WatchExpired
from agents.kubernetes.pod import Pod
from twin.errors import InputError

MIN_WATCH_S = 0.5
"""A proxy may end each watch at once, so watches begin no closer together than this."""
MAX_BACKOFF_S = 5


class PodWatch:
    """While the watch is broken, the last pods stand and `problem` says why."""

    def __init__(self, api: PodApi, namespace: str, selector: str, on_change: Callable[[], None]) -> None:
        self.pods: dict[str, Pod] | None = None
        """The pods are keyed by name, or are None until first listed. A change replaces the whole dict."""
        self.problem: str | None = None
        self._api = api
        self._namespace = namespace
        self._selector = selector
        self._on_change = on_change
        self._version: str | None = None
        self._stopped = Event()

    def list_first(self) -> None:
        """List the pods. Raise an InputError if that is refused, and otherwise note any failure."""
        try:
            self._list()
        except InputError:
            raise
        except Exception as error:
            self._note_failure(error)

    def start(self) -> None:
        Thread(target=self._run, name=f"watch-{self._namespace}", daemon=True).start()

    def stop(self) -> None:
        self._stopped.set()

    def _run(self) -> None:
        backoff_s = MIN_WATCH_S
        while not self._stopped.is_set():
            began_at = time.monotonic()
            try:
                self._follow()
            except WatchExpired:
                self._version = None
            except Exception as error:  # The library raises many kinds, and no kind may end the thread.
                self._version = None
                self._note_failure(error)
            backoff_s = min(MAX_BACKOFF_S, 2 * backoff_s) if self.problem else MIN_WATCH_S
            self._stopped.wait(began_at + random.uniform(MIN_WATCH_S, backoff_s) - time.monotonic())

    def _follow(self) -> None:
        """Apply the events of one watch. After a failure, list the pods first."""
        version = self._version or self._list()
        for event in self._api.watch(self._namespace, self._selector, version):
            self._apply(event)

    def _list(self) -> str:
        listing = self._api.list(self._namespace, self._selector)
        pods = [Pod.model_validate(item) for item in listing["items"]]
        self.pods = {pod.metadata.name: pod for pod in pods}
        version: str = listing["metadata"]["resourceVersion"]
        self._version = version
        self.problem = None
        self._on_change()
        return version

    def _apply(self, event: Json) -> None:
        metadata = event["object"]["metadata"]
        self._version = metadata["resourceVersion"]
        if event["type"] == "BOOKMARK":
            return
        pods = dict(self.pods or {})
        if event["type"] == "DELETED":
            pods.pop(metadata["name"], None)
        else:
            pods[metadata["name"]] = Pod.model_validate(event["object"])
        self.pods = pods
        self._on_change()

    def _note_failure(self, error: Exception) -> None:
        cause = error.reason if isinstance(error, MaxRetryError) else error
        self.problem = f"the Kubernetes API server at {self._api.server} cannot be watched: {cause}"
        self._on_change()
