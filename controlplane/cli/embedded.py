"""`twinpath up` runs the whole control plane as the children of one process."""

import os
import shutil
import socket
from http.client import HTTPConnection

from controlplane.cli import processes
from controlplane.cli.address import note_address
from controlplane.cli.bootstrap import start_django
from controlplane.cli.processes import LOOPBACK
from controlplane.cli.supervisor import ChildProcess, Supervisor
from controlplane.home import home, only_control_plane
from twin.errors import InputError

LISTEN_BACKLOG = 2048
STARTUP_POLL_S = 0.1
PROBE_TIMEOUT_S = 2


def run_embedded(port: int, demo: bool, workers: int) -> None:
    server = f"http://{LOOPBACK}:{port}"
    # The workers inherit this, and alerts link to it.
    os.environ["TWINPATH_URL"] = os.environ.get("TWINPATH_URL") or server
    with only_control_plane(f"serving {server}"), _listen(port) as listener:
        link = _prepare_home(port, demo)
        from controlplane.cli.twins import EmbeddedTwins

        with Supervisor() as supervisor:
            _start_control_plane(supervisor, listener, workers)
            twins = EmbeddedTwins(supervisor, server, with_demos=demo)
            twins.reconcile()
            while not _web_server_answers(port):
                if not supervisor.keep_running(STARTUP_POLL_S):
                    return
            print(f"Twinpath is running, with its data in {home()}. Ctrl-C stops it.")
            print(f"Sign in with this link, which works once:\n\n    {server}{link}\n", flush=True)
            supervisor.run_until_stopped(at_each_poll=twins.reconcile)


def _listen(port: int) -> socket.socket:
    """Open the web server's socket here, so that a port in use is reported before any child starts."""
    try:
        listener = socket.create_server((LOOPBACK, port), backlog=LISTEN_BACKLOG)
    except OSError as error:
        cause, _, _ = str(error.strerror).partition(" (")  # Python appends the address in brackets.
        raise InputError(
            f"cannot listen on port {port}: {cause.lower()}; choose another with --port"
        ) from None
    listener.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
    return listener


def _prepare_home(port: int, demo: bool) -> str:
    """Make the database and the broker ready, and return the path of a login link."""
    start_django(migrate=True)
    from controlplane.access.actors import COMMAND_LINE
    from controlplane.access.links import login_path
    from controlplane.demo import create_missing_demos

    _empty_broker()
    if demo:
        create_missing_demos()
    note_address(LOOPBACK, port)
    return login_path(COMMAND_LINE)


def _empty_broker() -> None:
    """Drop the last run's messages, which were only wake-up calls for its workers."""
    shutil.rmtree(home() / "broker", ignore_errors=True)
    (home() / "broker" / "messages").mkdir(parents=True)


def _start_control_plane(supervisor: Supervisor, listener: socket.socket, workers: int) -> None:
    descriptor = listener.fileno()
    supervisor.start(
        ChildProcess("web server", processes.web("--fd", str(descriptor)), descriptors=(descriptor,))
    )
    supervisor.start(ChildProcess("tick worker", processes.worker("ticks")))
    supervisor.start(ChildProcess("clock", processes.beat()))
    for _ in range(workers):
        supervisor.start(ChildProcess("worker", processes.worker("work")))


def start_twin_agents(supervisor: Supervisor, server: str, tokens: dict[str, str]) -> None:
    """Start the twin agent of each cluster in `tokens`, which maps a cluster's name to its agent's token."""
    for name, token in tokens.items():
        agent = ChildProcess(
            f"twin of {name}",
            processes.twin_agent(server, name),
            environment={"TWINPATH_TOKEN": token},
            optional=True,
        )
        supervisor.start(agent)


def _web_server_answers(port: int) -> bool:
    connection = HTTPConnection(LOOPBACK, port, timeout=PROBE_TIMEOUT_S)
    try:
        connection.request("GET", "/readyz")
        connection.getresponse()
    except OSError:
        return False
    finally:
        connection.close()
    return True
