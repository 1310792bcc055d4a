"""Commands that run or administer the control plane, directly on its database."""

import os
from enum import StrEnum
from math import isnan
from typing import Annotated

from typer import Option, Typer

from twin.errors import InputError

Port = Annotated[int, Option(min=1, max=65535)]

token = Typer(help="Create, list and revoke API tokens.", no_args_is_help=True)


class Role(StrEnum):
    viewer = "viewer"
    operator = "operator"
    admin = "admin"
    agent = "agent"


def start_django() -> None:
    """An embedded database is created and upgraded as needed; a shared one only by `migrate`."""
    import django
    from django.core.management import call_command
    from filelock import FileLock

    from controlplane.home import home

    os.environ.setdefault("DJANGO_SETTINGS_MODULE", "controlplane.settings")
    django.setup()
    if "DATABASE_URL" not in os.environ:
        with FileLock(home() / "migrate.lock"):
            call_command("migrate", verbosity=0, skip_checks=True)


def up(
    port: Port = 8000, demo: Annotated[bool, Option(help="Run the simulated cluster `demo`.")] = True
) -> None:
    """Run the web server, the workers and the demo on this machine's loopback."""
    from controlplane.cli.embedded import run_embedded

    run_embedded(port, demo)


def login(url: Annotated[str, Option(help="Where the control plane is.")] = "http://127.0.0.1:8000") -> None:
    """Print a new one-time login link."""
    start_django()
    from controlplane.access.links import admin_login_path

    print(url.rstrip("/") + admin_login_path())


@token.command()
def create(
    name: str,
    role: Annotated[Role, Option(case_sensitive=False)],
    cluster: Annotated[
        str | None, Option(help="An agent's; by default the first that it reports to.")
    ] = None,
    days: Annotated[
        float | None, Option(min=0, max=36500, help="Until it expires; by default never.")
    ] = None,
) -> None:
    """Print a new token. It cannot be shown again."""
    if days and isnan(days):
        raise InputError("--days must be a number")
    start_django()
    from django.db import transaction

    from controlplane.access import tokens
    from controlplane.access.actors import COMMAND_LINE
    from controlplane.telemetry.enrolment import observed_cluster

    with transaction.atomic():
        tied_to = observed_cluster(COMMAND_LINE, cluster) if cluster else None
        print(tokens.create(COMMAND_LINE, name, role.value, tied_to, days))


@token.command("list")
def list_tokens() -> None:
    """Show each token's name, role, cluster and expiry."""
    start_django()
    from controlplane.access import tokens
    from controlplane.access.actors import COMMAND_LINE

    for each in tokens.every(COMMAND_LINE):
        print(*(value or "-" for value in tokens.describe(each).values()), sep="\t")


@token.command()
def revoke(name: str) -> None:
    """End a token, and close its sockets."""
    start_django()
    from controlplane.access import tokens
    from controlplane.access.actors import COMMAND_LINE

    tokens.revoke(COMMAND_LINE, name)
