"""Commands for tokens and users. They work directly on the database."""

import sys
from enum import StrEnum
from getpass import getpass
from math import isnan
from typing import Annotated, cast

from typer import Option, Typer

from controlplane.access.actors import COMMAND_LINE, Rank
from controlplane.cli.bootstrap import start_django
from twin.errors import InputError

token = Typer(name="token", help="Create, list and revoke API tokens.", no_args_is_help=True)
user = Typer(name="user", help="Create, change, list and delete users.", no_args_is_help=True)


class Role(StrEnum):
    viewer = "viewer"
    operator = "operator"
    admin = "admin"
    agent = "agent"


def login(
    name: Annotated[str, Option("--user")] = "admin",
    url: Annotated[str, Option(help="Where the control plane is.")] = "http://127.0.0.1:8000",
) -> None:
    """Print a one-time login link, good for an hour."""
    start_django()
    from controlplane.access.links import login_path

    print(url.rstrip("/") + login_path(COMMAND_LINE, name))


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

    from controlplane.telemetry.enrolment import observed_cluster
    from controlplane.tokens import services as tokens

    with transaction.atomic():
        tied_to = observed_cluster(COMMAND_LINE, cluster) if cluster else None
        print(tokens.create(COMMAND_LINE, name, role.value, tied_to, days))


@token.command("list")
def list_tokens() -> None:
    """Show each token's name, role, cluster and expiry."""
    start_django()
    from controlplane.tokens import services as tokens

    for each in tokens.every(COMMAND_LINE):
        print(*(value or "-" for value in tokens.describe(each).values()), sep="\t")


@token.command()
def revoke(name: str) -> None:
    """End a token, and close its sockets."""
    start_django()
    from controlplane.tokens import services as tokens

    tokens.revoke(COMMAND_LINE, name)


@user.command("set")
def set_user(
    name: str,
    role: Annotated[Role, Option(case_sensitive=False)],
    password: Annotated[
        bool, Option("--password", help="Ask for one, or read it from standard input.")
    ] = False,
) -> None:
    """Create a user, or change their role or password."""
    if role.value == "agent":
        raise InputError("the role agent is for tokens; a user is a viewer, an operator or an admin")
    start_django()
    from controlplane.access import users

    typed = (getpass() if sys.stdin.isatty() else sys.stdin.readline().rstrip("\r\n")) if password else None
    users.save(COMMAND_LINE, name, cast(Rank, role.value), typed)


@user.command("list")
def list_users() -> None:
    """Show each user's name and role."""
    start_django()
    from controlplane.access import users

    for each in users.every(COMMAND_LINE):
        print(*users.describe(each).values(), sep="\t")


@user.command()
def delete(name: str) -> None:
    """Delete a user, which ends their sessions."""
    start_django()
    from controlplane.access import users

    users.delete(COMMAND_LINE, name)
