"""What several subcommands take."""

import os
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

from typer import Option

from twin.errors import InputError, validated

if TYPE_CHECKING:
    from agents.link.uplink import Uplink

DEFAULT_SERVER = "http://127.0.0.1:8000"
LOOPBACK = ("127.0.0.1", "::1", "localhost")
Port = Annotated[int, Option(min=1, max=65535)]
Server = Annotated[
    str, Option(envvar="TWINPATH_SERVER", help="The control plane. The token is TWINPATH_TOKEN.")
]
Cluster = Annotated[str | None, Option(envvar="TWINPATH_CLUSTER", help="The cluster that it reports to.")]
Json = Annotated[bool, Option("--json", help="Print JSON alone.")]
Settings = Annotated[list[str] | None, Option("--set", metavar="KEY=VALUE", help="Override a dotted key.")]
NicRules = Annotated[
    list[str] | None,
    Option(
        "--nic",
        envvar="TWINPATH_NICS",
        metavar="PATTERN=ROLE[@GBPS]",
        help="Set NICs' role (storage, compute or other) and speed, as in 'mlx5_bond*=storage'.",
    ),
]
RouterTtft = Annotated[
    str | None, Option(metavar="HISTOGRAM", help="The router's histogram of end-to-end TTFT, in seconds.")
]


def uplink_to(
    server: str, cluster: str | None, source: str, kind: str, spool: Path | None = None
) -> "Uplink":
    from uuid import uuid4

    from agents.link.spool import Spool
    from agents.link.uplink import Uplink
    from twin.specs.messages import Hello

    if not cluster:
        raise InputError("say which cluster this is, with --cluster or TWINPATH_CLUSTER")
    hello = {
        "cluster": cluster,
        "source": source,
        "kind": kind,
        "follows_plans": kind in ("twin", "gateway", "probe"),
        "clock": 0,
    }
    token = os.environ.get("TWINPATH_TOKEN", "").strip()
    return Uplink(server, token, validated(Hello, hello | {"boot_id": uuid4().hex}), Spool(spool))
