"""The commands here manage login links, tokens and users. They work directly on the database."""

import os
import sys
from difflib import get_close_matches
from enum import StrEnum
from getpass import getpass
from typing import Annotated, cast

from typer import Option, Typer

from controlplane.access.actors import COMMAND_LINE, Rank
from controlplane.cli.address import noted_address
from controlplane.cli.bootstrap import start_django
from twin.errors import InputError
from twin.io.terminal import say, warn

token = Typer(name="token", help="Create, set, list and revoke API tokens.", no_args_is_help=True)
user = Typer(name="user", help="Create, change, list and delete users.", no_args_is_help=True)


class AccessRole(StrEnum):
    viewer = "viewer"
    operator = "operator"
    admin = "admin"
    agent = "agent"


_ROLES_HELP = "A viewer reads, an operator also changes clusters, and an admin also manages access."
TokenRoleOption = Annotated[
    AccessRole, Option(case_sensitive=False, help=f"{_ROLES_HELP} An agent reports samples.")
]
TokenClusterOption = Annotated[
    str | None,
    Option(help="The cluster of an agent's token. By default it is the first that the agent reports to."),
]
UserRoleOption = Annotated[
    AccessRole | None,
    Option(case_sensitive=False, help=f"{_ROLES_HELP} A new user needs a role. Otherwise it stays as it is."),
]


def login(
    name: Annotated[str, Option("--user", help="The user whom the link signs in.")] = "admin",
    url: Annotated[
        str | None,
        Option(help="The control plane's address. The default is TWINPATH_URL, or this machine's server."),
    ] = None,
) -> None:
    """Print a one-time login link, good for an hour."""
    start_django()
    from django.conf import settings

    from controlplane.access.links import login_path

    address = url or settings.TWINPATH.url or noted_address()
    print(address.rstrip("/") + login_path(COMMAND_LINE, name))


@token.command("create")
def create_token(
    name: str,
    role: TokenRoleOption,
    cluster: TokenClusterOption = None,
    days: Annotated[
        float | None,
        Option(help="Days until the token expires. By default it never does."),
    ] = None,
) -> None:
    """Print a new token. It cannot be shown again."""
    start_django()
    from django.db import transaction

    from controlplane.clusters import services as clusters
    from controlplane.tokens import services as tokens

    known_clusters = list(clusters.every(COMMAND_LINE).values_list("name", flat=True))
    with transaction.atomic():
        tied_to = clusters.get_or_create(COMMAND_LINE, cluster) if cluster else None
        secret = tokens.create(COMMAND_LINE, name, role.value, tied_to, days)
    print(secret)
    if cluster and cluster not in known_clusters:
        warn(_new_cluster_note(cluster, known_clusters))


def _new_cluster_note(cluster: str, known_clusters: list[str]) -> str:
    note = f"No cluster was named {cluster}, so an empty one has been created for this token."
    if similar := get_close_matches(cluster, known_clusters, n=1):
        note += f" Did you mean {similar[0]}?"
    return (
        f"{note} If that was a mistake, delete {cluster} on its Topology page, which revokes the token too."
    )


@token.command("set")
def set_token(name: str, role: TokenRoleOption, cluster: TokenClusterOption = None) -> None:
    """Make the secret in TWINPATH_TOKEN a token, in place of any other of this name.

    The command can be repeated, so a deployment can take its tokens from a store of secrets.
    """
    secret = os.environ.get("TWINPATH_TOKEN", "").strip()
    if not secret:
        raise InputError("set TWINPATH_TOKEN to the token's secret; `openssl rand -hex 32` makes one")
    start_django()
    from django.db import transaction

    from controlplane.clusters import services as clusters
    from controlplane.tokens import services as tokens

    with transaction.atomic():
        tied_to = clusters.get_or_create(COMMAND_LINE, cluster) if cluster else None
        tokens.register(COMMAND_LINE, name, role.value, secret, tied_to)


@token.command("list")
def list_tokens() -> None:
    """Show each token's name, role, cluster and expiry, and then `expired` if it is."""
    start_django()
    from controlplane.tokens import services as tokens

    for row in tokens.every(COMMAND_LINE):
        detail = tokens.describe(row)
        columns = [detail.name, detail.role, detail.cluster or "-", detail.expires_at or "-"]
        if detail.expired:
            columns.append("expired")
        say(*columns)


@token.command("revoke")
def revoke_token(name: str) -> None:
    """Revoke a token, and close the sockets that were opened with it."""
    start_django()
    from controlplane.tokens import services as tokens

    tokens.revoke(COMMAND_LINE, name)


@user.command("set")
def set_user(
    name: str,
    role: UserRoleOption = None,
    password: Annotated[
        bool, Option("--password", help="Ask for a new password, or read it from standard input.")
    ] = False,
) -> None:
    """Create a user, or change their role or password."""
    if role is AccessRole.agent:
        raise InputError("the role agent is for tokens; a user is a viewer, an operator or an admin")
    if role is None and not password:
        raise InputError("give --role, --password, or both")
    start_django()
    from controlplane.access import users

    new_password = _read_password() if password else None
    new_role = cast(Rank, role.value) if role else None
    users.save(COMMAND_LINE, name, new_role, new_password)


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
        say(detail.name, detail.role)


@user.command("delete")
def delete_user(name: str) -> None:
    """Delete a user, which ends their sessions. The only admin cannot be deleted."""
    start_django()
    from controlplane.access import users

    users.delete(COMMAND_LINE, name)
