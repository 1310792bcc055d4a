"""A client's key says whether it may call the gateway, and which classes its requests may have."""

import logging
from collections.abc import Mapping
from functools import cache
from hashlib import sha256
from typing import NamedTuple

from agents.gateway.errors import Rejection
from agents.gateway.request import RequestClass
from twin.errors import InputError
from twin.specs.workload import CLASS_HEADER

log = logging.getLogger(__name__)


class Client(NamedTuple):
    number: int
    """Each key has a number of its own."""
    class_name: str | None
    """The key has this class. A key that has none has the cluster's lowest."""
    may_choose_any: bool = False


class ApiKeys:
    def __init__(self, shared_key: str, class_keys: str = "") -> None:
        """`class_keys` is written as in "people=KEY,batch=KEY". With no key at all, anyone may call."""
        entries = class_keys.replace(",", " ").split()
        # Where some keys have a class, the one that everybody has must not outrank them.
        self._shared_client = Client(0, None, may_choose_any=not entries)
        self._clients = {_digest(shared_key): self._shared_client} if shared_key else {}
        for number, entry in enumerate(entries, start=1):
            class_name, _, key = entry.partition("=")
            if not (class_name and key.strip("=")):
                raise InputError(f"entry {number} of TWINPATH_CLASS_KEYS is not of the form CLASS=KEY")
            if _digest(key) in self._clients:
                raise InputError(f"the key in entry {number} of TWINPATH_CLASS_KEYS already has another use")
            self._clients[_digest(key)] = Client(number, class_name)

    def identify(self, headers: Mapping[str, str]) -> Client:
        """Return the client whose key is the bearer token, as in OpenAI's APIs, or the x-api-key."""
        if not self._clients:
            return self._shared_client
        scheme, _, token = headers.get("Authorization", "").partition(" ")
        for key in token if scheme.lower() == "bearer" else "", headers.get("x-api-key", ""):
            if client := self._clients.get(_digest(key.strip())):
                return client
        raise Rejection(401, "the API key is missing or wrong")


def class_of(client: Client, asked: str | None, classes: dict[str, RequestClass]) -> RequestClass | None:
    """Return the class that the header asks for, or else the key's. It is None if the cluster has none."""
    if not classes:
        if asked:
            raise Rejection(400, f"the cluster declares no classes, so remove {CLASS_HEADER}")
        if client.class_name:
            _warn_once_of_idle_class(client.class_name)
        return None
    if client.class_name is None:
        own = min(classes.values(), key=lambda each: each.priority)
    elif client.class_name in classes:
        own = classes[client.class_name]
    else:
        raise Rejection(
            403, f"this key has the class {client.class_name}, which the cluster does not declare"
        )
    if not asked:
        return own
    if asked not in classes:
        raise Rejection(400, f"{CLASS_HEADER} must be one of: {', '.join(classes)}")
    if classes[asked].priority > own.priority and not client.may_choose_any:
        raise Rejection(
            403, f"this key has the class {own.name}, so it cannot ask for {asked}, which is higher"
        )
    return classes[asked]


@cache
def _warn_once_of_idle_class(class_name: str) -> None:
    log.warning("a key's class, %s, has no effect on a cluster that declares no classes", class_name)


def _digest(key: str) -> bytes:
    """Keys are looked up by their hashes, so that the time of a look-up tells nothing of any key."""
    return sha256(key.encode(errors="surrogateescape")).digest()
