"""The command that runs the gateway."""

from contextlib import closing, nullcontext
from pathlib import Path
from typing import Annotated

from typer import Option

from agents.cli.options import (
    DEFAULT_SERVER,
    Cluster,
    Port,
    Server,
    read_listening_key,
    read_secret,
    state_path,
    uplink_to,
)
from twin.io.console import require_distinct


def gateway(
    server: Server = DEFAULT_SERVER,
    cluster: Cluster = None,
    name: Annotated[
        str, Option(help="This gateway's name. Each of a cluster's gateways needs its own.")
    ] = "gateway",
    host: Annotated[
        str, Option(help="The address to listen on. Any address but loopback needs TWINPATH_API_KEY.")
    ] = "127.0.0.1",
    port: Port = 8080,
    state: Annotated[
        Path | None,
        Option(help="The file that keeps the last topology and plan. By default it is in your state folder."),
    ] = None,
    record: Annotated[
        Path | None, Option(help="Append each request's token counts and times to this turns table.")
    ] = None,
    max_queue: Annotated[
        int, Option(min=1, help="Answer 429 while this many requests already wait for an engine.")
    ] = 1024,
    max_wait_s: Annotated[
        float, Option(min=0.01, max=3600, help="The seconds for which a request may wait for an engine.")
    ] = 60,
    drain_s: Annotated[
        float, Option(min=0.01, max=3600, help="The seconds that requests get to finish after SIGTERM.")
    ] = 120,
    stall_s: Annotated[
        float,
        Option(
            min=1, max=86400, help="Treat a vLLM engine as hung after this many seconds with no progress."
        ),
    ] = 60,
) -> None:
    """Serve OpenAI's API in front of vLLM or SGLang.

    Clients must give the key in TWINPATH_API_KEY. The engines are given the key in TWINPATH_ENGINE_KEY.
    """
    import uvloop

    from agents.gateway import main
    from agents.gateway.plan_store import PlanStore
    from agents.gateway.turns_table import TurnsTable

    require_distinct({"--state": state, "--record": record})
    settings = main.GatewaySettings(
        host=host,
        port=port,
        api_key=read_listening_key("TWINPATH_API_KEY", host),
        engine_key=read_secret("TWINPATH_ENGINE_KEY"),
        max_queue=max_queue,
        max_wait_s=max_wait_s,
        drain_s=drain_s,
        stall_s=stall_s,
    )
    uplink = uplink_to(server, cluster, name, "gateway")
    plans = PlanStore(str(cluster), state or state_path(f"{cluster}.{name}.json"))
    with closing(TurnsTable(record)) if record else nullcontext() as turns:
        uvloop.run(main.run(uplink, plans, turns, settings))
