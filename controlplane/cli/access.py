"""The commands here manage login links, tokens and users. They work directly on the database."""

import sys
from enum import StrEnum
from getpass import getpass
from math import isnan
from typing import Annotated, cast

from typer import Option, Typer

from controlplane.access.actors import COMMAND_LINE, MAX_TOKEN_DAYS, Rank
from controlplane.cli.address import noted_address
from controlplane.cli.bootstrap import start_django
from twin.errors import InputError

token = Typer(name="token", help="Create, list and revoke API tokens.", no_args_is_help=True)
user = Typer(name="user", help="Create, change, list and delete users.", no_args_is_help=True)


class AccessRole(StrEnum):
    viewer = "viewer"
    operator = "operator"
    admin = "admin"
    agent = "agent"


RoleOption = Annotated[
    AccessRole,
    Option(
        case_sensitive=False,
        help="A viewer reads, an operator also changes clusters, and an admin also manages access. "
        "Only a token can be an agent, which reports samples.",
    ),
]


def login(
    name: Annotated[str, Option("--user", help="The user whom the link signs in.")] = "admin",
    url: Annotated[
        str | None,
        Option(help="The control plane's address. By default it is that of the server on this machine."),
    ] = None,
) -> None:
    """Print a one-time login link, good for an hour."""
    start_django()
    from controlplane.access.links import login_path

    address = url or noted_address()
    print(address.rstrip("/") + login_path(COMMAND_LINE, name))


@token.command("create")
def create_token(
    name: str,
    role: RoleOption,
    cluster: Annotated[
        str | None,
        Option(help="The cluster of an agent's token. By default it is the first that the agent reports to."),
    ] = None,
    days: Annotated[
        float | None,
        Option(min=0, max=MAX_TOKEN_DAYS, help="Days until the token expires. By default it never does."),
    ] = None,
) -> None:
    """Print a new token. It cannot be shown again."""
    if days is not None and isnan(days):
        raise InputError("--days must be a number")
    start_django()
    from django.db import transaction

    from controlplane.clusters import services as clusters
    from controlplane.tokens import services as tokens

    with transaction.atomic():
        tied_to = clusters.get_or_create(COMMAND_LINE, cluster) if cluster else None
        print(tokens.create(COMMAND_LINE, name, role.value, tied_to, days))


@token.command("list")
def list_tokens() -> None:
    """Show each token's name, role, cluster and expiry."""
    start_django()
    from controlplane.tokens import services as tokens

    for row in tokens.every(COMMAND_LINE):
        detail = tokens.describe(row)
        print(detail.name, detail.role, detail.cluster or "-", detail.expires_at or "-", sep="\t")


@token.command("revoke")
def revoke_token(name: str) -> None:
    """Revoke a token, and close the sockets that were opened with it."""
    start_django()
    from controlplane.tokens import services as tokens

    tokens.revoke(COMMAND_LINE, name)


@user.command("set")
def set_user(
    name: str,
    role: RoleOption,
    password: Annotated[
        bool, Option("--password", help="Ask for a new password, or read it from standard input.")
    ] = False,
) -> None:
    """Create a user, or change their role or password."""
    if role is AccessRole.agent:
        raise InputError("the role agent is for tokens; a user is a viewer, an operator or an admin")
    start_django()
    from controlplane.access import users

    new_password = _read_password() if password else None
    users.save(COMMAND_LINE, name, cast(Rank, role.value), new_password)


def _read_password() -> str:
    if sys.stdin.isatty():
        return getpass()
    return sys.stdin.readline().rstrip("\r\n")


@user.command("list")
def list_users() -> None:
    """Show each user's name and role."""
    start_django()
    from controlplane.access import users

    for row in users.every(COMMAND_LINE):
        detail = users.describe(row)
        print(detail.name, detail.role, sep="\t")


@user.command("delete")
def delete_user(name: str) -> None:
    """Delete a user, which ends their sessions."""
    start_django()
    from controlplane.access import users

    users.delete(COMMAND_LINE, name)
