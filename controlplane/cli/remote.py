"""The `--server` option, with which a command uses the API in place of the database."""

from typing import TYPE_CHECKING, Annotated

from typer import Option

if TYPE_CHECKING:
    from twin.io.api import ApiClient

Server = Annotated[
    str | None,
    Option(
        envvar="TWINPATH_SERVER",
        help="The control plane's address. The command then calls its API with TWINPATH_TOKEN, "
        "and does not open the database.",
    ),
]


def connect(server: str) -> "ApiClient":
    # The import is lazy, so that commands that call no server start sooner.
    from twin.io.api import ApiClient

    return ApiClient(server)
