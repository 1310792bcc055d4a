"""Version 1 of the agents' socket, spelled out, so that these tests speak as an old agent always will."""

import json
import time
from contextlib import contextmanager

from websockets.sync.client import connect


def sample(sequence, node="host", taken_at=None, received=1e9):
    nic = {"name": "eth0", "role": "storage", "speed_bytes_per_s": 5e10, "rx_bytes_per_s": received}
    return {
        "boot_id": "boot",
        "sequence": sequence,
        "taken_at": taken_at or time.time(),
        "interval_s": 1,
        "nodes": [{"name": node, "role": "prefill", "nics": [nic]}],
    }


@contextmanager
def agent_socket(stack, token, cluster, web=0, **changes):
    hello = {"type": "hello", "version": 1, "cluster": cluster, "source": "host", "kind": "node"}
    headers = {"Authorization": f"Bearer {token}"}
    with connect(stack.socket_url("agent", web), additional_headers=headers, proxy=None) as socket:
        socket.send(json.dumps(hello | {"boot_id": "boot", "clock": time.time()} | changes))
        yield socket


def answer(socket):
    return json.loads(socket.recv(timeout=60))


def report(socket, *samples):
    socket.send(json.dumps({"type": "samples", "samples": samples}))
    return answer(socket)
