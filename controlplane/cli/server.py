"""Commands that run the control plane, and look after its database."""

import os
from pathlib import Path
from typing import Annotated, NoReturn

from typer import Option, Typer

from controlplane.cli import processes
from controlplane.cli.bootstrap import load_settings, start_django
from twin.errors import InputError

Port = Annotated[int, Option(min=1, max=65535)]
serve = Typer(name="serve", help="Run one process of a production control plane.", no_args_is_help=True)


def up(
    port: Port = 8000,
    demo: Annotated[bool, Option(help="Run the simulated clusters `demo` and `gb200`.")] = True,
    workers: Annotated[int, Option(min=1, max=64, help="For what-if runs; each can fill a core.")] = 1,
) -> None:
    """Run the web server, the workers and the demo on this machine's loopback."""
    from controlplane.cli.embedded import run_embedded

    run_embedded(port, demo, workers)


def migrate() -> None:
    """Create the database's tables, or upgrade them to this version."""
    start_django(migrate=True)


def backup(file: Path) -> None:
    """Copy the whole database to a new file, while it is in use."""
    load_settings()
    from controlplane import backups

    backups.save(file)


def restore(file: Path) -> None:
    """Fill an empty database from a backup, and upgrade it to this version."""
    load_settings()
    from controlplane import backups

    backups.load(file)
    start_django(migrate=True)


@serve.command()
def web(host: str = "127.0.0.1", port: Port = 8000) -> None:
    """The API, the dashboard and the sockets. Run any number."""
    _become(processes.web("--host", host, "--port", str(port)))


@serve.command()
def worker(queues: Annotated[str, Option(help="ticks, work, or both.")] = "ticks,work") -> None:
    """A Celery worker. Run any number, with at least one for each queue."""
    if not set(queues.split(",")) <= {"ticks", "work"}:
        raise InputError(f"--queues {queues}: give ticks, work, or ticks,work")
    _become(processes.worker(queues))


@serve.command()
def clock() -> None:
    """Celery beat, which sets off every tick. One is enough, and a second does no harm."""
    _become(processes.beat())


@serve.command()
def demo(server: str = "http://127.0.0.1:8000") -> None:
    """Create the simulated clusters `demo` and `gb200` if need be, and run their twin agents."""
    start_django()
    from django.db import connection

    from controlplane.cli.embedded import start_twins
    from controlplane.cli.supervisor import Supervisor
    from controlplane.demo import prepare_demos

    if not (tokens := prepare_demos()):
        raise InputError("the names demo and gb200 are taken by real clusters")
    connection.close()
    with Supervisor() as supervisor:
        start_twins(supervisor, server, tokens)
        while supervisor.keep_running(0.5):
            pass


def _become(command: list[str]) -> NoReturn:

    if not (os.environ.get("DATABASE_URL") and os.environ.get("REDIS_URL")):
        raise InputError(
            "`serve` needs DATABASE_URL and REDIS_URL; on one machine, `twinpath up` needs neither"
        )
    start_django()
    os.execv(command[0], command)
