"""This module builds the command line of each of the control plane's processes."""

from controlplane.cli import child
from twin.specs.messages import MAX_MESSAGE_BYTES

LOOPBACK = "127.0.0.1"
DEFAULT_PORT = 8000
DEFAULT_URL = f"http://{LOOPBACK}:{DEFAULT_PORT}"
DEFAULT_DRAIN_S = 2

_CELERY = child.command("celery", "--quiet", "--app", "controlplane.celery")
_UVICORN_OPTIONS = [
    "--lifespan=off",
    "--log-level=warning",
    "--no-proxy-headers",  # controlplane.access.proxy decides which proxies to believe.
    f"--ws-max-size={MAX_MESSAGE_BYTES}",
    "--ws-per-message-deflate=false",
]
THREADS_BY_QUEUE = {
    "ticks": 4,  # A cluster's ticks take one thread at a time, so a large cluster leaves the rest to others.
    "work": 3,  # One may be in a what-if run and one in a prediction, which leaves one for short tasks.
}


def web(*listen: str, drain_s: int = DEFAULT_DRAIN_S) -> list[str]:
    """Return the web server's command. `listen` is uvicorn's options that say where it listens."""
    options = [*_UVICORN_OPTIONS, f"--timeout-graceful-shutdown={drain_s}", *listen]
    return child.command("uvicorn", "controlplane.asgi:application", *options)


def worker(queues: str) -> list[str]:
    """Return the command of a Celery worker for these queues, which are separated by commas."""
    command = [*_CELERY, "worker", "--queues", queues, "--hostname", f"{queues}@%h"]
    threads = sum(THREADS_BY_QUEUE[queue] for queue in set(queues.split(",")))
    command += ["--pool", "threads", "--concurrency", str(threads)]
    return [*command, "--without-gossip", "--without-mingle", "--without-heartbeat"]


def beat() -> list[str]:
    return [*_CELERY, "beat"]


def twin_agent(server: str, cluster: str) -> list[str]:
    return child.command("agents", "twin", "--server", server, "--cluster", cluster)
