"""The commands here run the control plane and look after its database."""

import os
import signal
from pathlib import Path
from typing import Annotated, NoReturn

from typer import Argument, Option, Typer

from controlplane.cli import processes
from controlplane.cli.address import note_address
from controlplane.cli.bootstrap import load_settings, start_django
from controlplane.cli.processes import DEFAULT_DRAIN_S, DEFAULT_PORT, DEFAULT_URL, LOOPBACK
from twin.errors import InputError
from twin.units import MAX_PORT

QUEUES = set(processes.THREADS_BY_QUEUE)
Port = Annotated[int, Option(min=1, max=MAX_PORT, help="The port that the web server listens on.")]
serve = Typer(name="serve", help="Run one process of a production control plane.", no_args_is_help=True)


def up(
    port: Port = DEFAULT_PORT,
    demo: Annotated[bool, Option(help="Run the simulated clusters `demo` and `gb200`.")] = True,
    workers: Annotated[
        int, Option(min=1, max=64, help="The number of workers for what-if runs. Each can fill a core.")
    ] = 1,
) -> None:
    """Run the web server, the workers and each simulated cluster's twin on this machine's loopback."""
    _let_ctrl_c_end_start_up()
    from controlplane.cli.embedded import run_embedded

    run_embedded(port, demo, workers)


def migrate() -> None:
    """Create the database's tables, or upgrade them to this version."""
    start_django(migrate=True)


def backup(file: Annotated[Path, Argument(help="The file to write. It must not exist yet.")]) -> None:
    """Copy the whole database to a new file, while it is in use."""
    load_settings()
    from controlplane import backups

    signal.signal(signal.SIGTERM, signal.default_int_handler)  # The unfinished file is then removed.
    backups.save(file)


def restore(file: Annotated[Path, Argument(help="A file that `twinpath backup` wrote.")]) -> None:
    """Fill an empty database, or a damaged SQLite one, from a backup, and upgrade it to this version."""
    load_settings()
    from controlplane import backups

    if damaged := backups.load(file):
        print(f"The damaged database is kept as {damaged}.")
    start_django(migrate=True)


@serve.command()
def web(
    host: Annotated[str, Option(help="The address that the web server listens on.")] = LOOPBACK,
    port: Port = DEFAULT_PORT,
    drain_s: Annotated[
        int, Option(min=1, max=3600, help="The seconds that requests get to finish after SIGTERM.")
    ] = DEFAULT_DRAIN_S,
) -> None:
    """Serve the API, the dashboard and the sockets. Run any number of these."""
    _check_production()
    note_address(host, port)
    _replace_this_process(processes.web("--host", host, "--port", str(port), drain_s=drain_s))


@serve.command()
def worker(
    queues: Annotated[
        str, Option(help="The queues to serve: `ticks` makes plans, and `work` does all else.")
    ] = "ticks,work",
) -> None:
    """Run a Celery worker. Run any number of these, with at least one for each queue."""
    if not QUEUES.issuperset(queues.split(",")):
        raise InputError(f"--queues {queues}: give ticks, work, or ticks,work")
    _check_production()
    _replace_this_process(processes.worker(queues))


@serve.command()
def clock() -> None:
    """Run Celery beat, which starts every tick. One is enough, and a second does no harm."""
    _check_production()
    _replace_this_process(processes.beat())


@serve.command()
def demo(server: Annotated[str, Option(help="The control plane's address.")] = DEFAULT_URL) -> None:
    """Create the simulated clusters `demo` and `gb200` if need be, and run their twin agents."""
    _let_ctrl_c_end_start_up()
    start_django()
    from django.db import connection

    from controlplane.cli.embedded import start_twin_agents
    from controlplane.cli.supervisor import Supervisor
    from controlplane.demo import prepare_demos

    tokens = prepare_demos()
    if not tokens:
        raise InputError("the names demo and gb200 are taken by real clusters")
    connection.close()
    with Supervisor() as supervisor:
        start_twin_agents(supervisor, server, tokens)
        supervisor.run_until_stopped()


def _let_ctrl_c_end_start_up() -> None:
    """Have Ctrl-C end the process at once. Raised in the midst of an import, it could print a traceback."""
    signal.signal(signal.SIGINT, signal.SIG_DFL)


def _check_production() -> None:
    """Check the settings and the schema."""
    _let_ctrl_c_end_start_up()
    if not (os.environ.get("DATABASE_URL") and os.environ.get("REDIS_URL")):
        raise InputError(
            "`serve` needs DATABASE_URL and REDIS_URL; on one machine, `twinpath up` needs neither"
        )
    start_django()


def _replace_this_process(command: list[str]) -> NoReturn:
    """Become the command, so that it gets this process's signals."""
    os.execv(command[0], command)
