"""The options and the environment variables that several subcommands share."""

import os
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

from typer import Option

from twin.errors import InputError, labelled, validated
from twin.units import MAX_PORT

if TYPE_CHECKING:
    from agents.link.uplink import Uplink

DEFAULT_SERVER = "http://127.0.0.1:8000"
LOOPBACK = ("127.0.0.1", "::1", "localhost")
NO_CLUSTER = "say which cluster this is, with --cluster or TWINPATH_CLUSTER"
KINDS_THAT_FOLLOW_PLANS = ("twin", "gateway", "probe")

Port = Annotated[int, Option(min=1, max=MAX_PORT, help="The port to listen on.")]
Server = Annotated[
    str,
    Option(envvar="TWINPATH_SERVER", help="The control plane's address. Its token is in TWINPATH_TOKEN."),
]
Cluster = Annotated[
    str | None, Option(envvar="TWINPATH_CLUSTER", help="The cluster's name on the control plane.")
]
Json = Annotated[bool, Option("--json", help="Print only JSON.")]
Settings = Annotated[
    list[str] | None,
    Option("--set", metavar="KEY=VALUE", help="Override a setting by its dotted key. This may be repeated."),
]
NicRules = Annotated[
    list[str] | None,
    Option(
        "--nic",
        envvar="TWINPATH_NICS",
        metavar="PATTERN=ROLE[@GBPS]",
        help="Give the matching NICs a role (storage, compute or other), and optionally a speed in Gb/s, "
        "as in 'mlx5_bond*=storage'.",
    ),
]
RouterTtft = Annotated[
    str | None,
    Option(
        metavar="HISTOGRAM",
        help="The name of the router's histogram of end-to-end TTFT, in seconds. "
        "Dynamo's front end needs none.",
    ),
]


def read_secret(variable: str) -> str:
    """Return a key or a token from the environment, less any newline, or else the empty string."""
    return os.environ.get(variable, "").strip()


def read_listening_key(variable: str, host: str) -> str:
    """Return the key that a server's clients must give. It may be empty only on loopback."""
    key = read_secret(variable)
    if not key and host not in LOOPBACK:
        raise InputError(f"--host {host} lets other machines in, so set {variable}")
    return key


def state_path(file_name: str) -> Path:
    from platformdirs import user_state_path

    return user_state_path("twinpath-agent") / file_name


def uplink_to(
    server: str,
    cluster: str | None,
    source: str,
    kind: str,
    spool: Path | None = None,
    token: str = "",
    boot_prefix: str = "",
) -> "Uplink":
    """Return an agent's uplink. By default its token is the one in TWINPATH_TOKEN.

    `twinpath up` tells its own twin agents from a user's by the prefix of their boot ids.
    """
    from uuid import uuid4

    from agents.link.spool import Spool
    from agents.link.uplink import Uplink
    from twin.specs.messages import Hello

    if not cluster:
        raise InputError(NO_CLUSTER)
    hello = {
        # An older control plane would count this source's live samples in history too, so it must refuse it.
        "version": 2 if kind == "prometheus" else 1,
        "cluster": cluster,
        "source": source,
        "kind": kind,
        "boot_id": boot_prefix + uuid4().hex,
        "follows_plans": kind in KINDS_THAT_FOLLOW_PLANS,
        "wants_peers": kind == "gateway",
        "clock": 0,  # The uplink sets this each time that it connects.
    }
    token = token or read_secret("TWINPATH_TOKEN")
    with labelled({"cluster": "--cluster"}):
        return Uplink(server, token, validated(Hello, hello), Spool(spool))
