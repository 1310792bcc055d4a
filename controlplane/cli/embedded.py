"""`twinpath up`: the whole control plane as children of one process."""

import shutil
import socket
from http.client import HTTPConnection

from filelock import FileLock, Timeout

from controlplane.cli import processes
from controlplane.cli.bootstrap import start_django
from controlplane.cli.supervisor import Child, Supervisor
from controlplane.home import home
from twin.errors import InputError

LOOPBACK = "127.0.0.1"


def run_embedded(port: int, demo: bool, workers: int) -> None:
    try:
        listener = socket.create_server((LOOPBACK, port), backlog=2048)
    except OSError as error:
        cause = str(error.strerror).partition(" (")[0].lower()
        raise InputError(f"cannot listen on port {port}: {cause}; choose another with --port") from None
    try:
        with listener, FileLock(home() / "up.lock", timeout=0), Supervisor() as supervisor:
            _serve(supervisor, listener, port, demo, workers)
    except Timeout:
        raise InputError(
            f"Twinpath is already running on {home()}; stop it, or set another TWINPATH_HOME"
        ) from None


def _serve(supervisor: Supervisor, listener: socket.socket, port: int, demo: bool, workers: int) -> None:
    start_django(migrate=True)
    from django.db import connection

    from controlplane.access.actors import COMMAND_LINE
    from controlplane.access.links import login_path
    from controlplane.demo import prepare_demos

    shutil.rmtree(home() / "broker", ignore_errors=True)  # it holds nothing but old wake-up calls
    (home() / "broker" / "messages").mkdir(parents=True)
    server, tokens, link = (
        f"http://{LOOPBACK}:{port}",
        prepare_demos() if demo else {},
        login_path(COMMAND_LINE),
    )
    connection.close()

    listener.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
    supervisor.start(
        Child("web server", processes.web("--fd", str(listener.fileno())), descriptors=(listener.fileno(),))
    )
    supervisor.start(Child("tick worker", processes.worker("ticks")))
    supervisor.start(Child("clock", processes.beat()))
    for _ in range(workers):
        supervisor.start(Child("worker", processes.worker("work")))
    start_twins(supervisor, server, tokens)
    while not _answers(port):
        if not supervisor.keep_running(0.1):
            return
    print(f"Twinpath is running, with its data in {home()}. Ctrl-C stops it.")
    print(f"Sign in with this link, which works once:\n\n    {server}{link}\n", flush=True)
    while supervisor.keep_running(0.5):
        pass


def start_twins(supervisor: Supervisor, server: str, tokens: dict[str, str]) -> None:
    for name, token in tokens.items():
        supervisor.start(
            Child(
                f"twin of {name}",
                processes.twin_agent(server, name),
                {"TWINPATH_TOKEN": token},
                optional=True,
            )
        )


def _answers(port: int) -> bool:
    connection = HTTPConnection(LOOPBACK, port, timeout=2)
    try:
        connection.request("GET", "/readyz")
        return bool(connection.getresponse().status)
    except OSError:
        return False
    finally:
        connection.close()
