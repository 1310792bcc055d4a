"""The commands that carry requests: the gateway, and the engines to try it on."""

import os
from contextlib import closing, nullcontext
from enum import StrEnum
from pathlib import Path
from typing import Annotated

from typer import Argument, Option

from agents.cli.options import DEFAULT_SERVER, LOOPBACK, Cluster, Port, Server, Settings, uplink_to
from twin.errors import InputError


class Engine(StrEnum):
    vllm = "vllm"
    sglang = "sglang"


def gateway(
    server: Server = DEFAULT_SERVER,
    cluster: Cluster = None,
    name: Annotated[str, Option(help="Give each of a cluster's gateways its own.")] = "gateway",
    host: Annotated[str, Option(help="Any but loopback needs TWINPATH_API_KEY.")] = "127.0.0.1",
    port: Port = 8080,
    state: Annotated[Path | None, Option(help="Keeps the last topology and plan.")] = None,
    record: Annotated[
        Path | None, Option(help="Add each request's token counts to this turns table.")
    ] = None,
    max_queue: Annotated[
        int, Option(min=1, help="With this many waiting for an engine, others get 429.")
    ] = 1024,
    max_wait_s: Annotated[float, Option(min=0.01, max=3600, help="For an engine.")] = 60,
    drain_s: Annotated[float, Option(min=0.01, max=3600, help="For requests to finish after SIGTERM.")] = 120,
    stall_s: Annotated[
        float, Option(min=1, max=86400, help="A vLLM engine with no progress for this long has hung.")
    ] = 60,
) -> None:
    """Serve OpenAI's API in front of vLLM or SGLang.

    Clients give TWINPATH_API_KEY, and engines get TWINPATH_ENGINE_KEY.
    """
    import uvloop
    from platformdirs import user_state_path

    from agents.gateway import main
    from agents.gateway.plan_store import PlanStore
    from agents.gateway.turns_table import TurnsTable

    key, engine_key = (os.environ.get(f"TWINPATH_{name}_KEY", "").strip() for name in ("API", "ENGINE"))
    if not key and host not in LOOPBACK:
        raise InputError(f"--host {host} lets other machines in, so set TWINPATH_API_KEY")
    uplink = uplink_to(server, cluster, name, "gateway")
    orders = PlanStore(str(cluster), state or user_state_path("twinpath-agent") / f"{cluster}.{name}.json")
    with closing(TurnsTable(record)) if record else nullcontext() as table:
        uvloop.run(
            main.run(
                uplink,
                orders,
                table,
                main.GatewaySettings(host, port, key, engine_key, max_queue, max_wait_s, drain_s, stall_s),
            )
        )


def emulate(
    scenario: Annotated[str, Argument(help="A file or a built-in name, whose cluster is served.")],
    engine: Annotated[Engine, Option(case_sensitive=False)] = Engine.vllm,
    port: Annotated[int, Option(min=1, max=65535, help="The first instance's, on loopback.")] = 9000,
    settings: Settings = None,
    manifest: Annotated[
        Path | None, Option(help="Write a manifest of them here, for `twinpath apply`.")
    ] = None,
    cluster: Annotated[str, Option(help="Their name in it.")] = "emulated",
    decode_reads: Annotated[
        bool, Option("--decode-reads", help="With vLLM's experimental p2p tier.")
    ] = False,
    instances: Annotated[
        list[str] | None, Option("--instance", help="Serve only these; by default all.")
    ] = None,
    store: Annotated[Path | None, Option(help="A file, to share the store with other processes.")] = None,
    sysfs: Annotated[Path | None, Option(help="Write each node's storage NIC counters below here.")] = None,
    speed: Annotated[float, Option(min=0.001, max=1e6, help="Times the real pace.")] = 1,
) -> None:
    """Serve stand-ins for a cluster's engines, with no GPU. Their answers are filler."""
    import uvloop
    import yaml

    from agents.emulator import main
    from agents.emulator.fleet import fleet_of
    from twin.io.files import load_scenario
    from twin.schema import brief

    fleet = fleet_of(
        load_scenario(scenario, settings=settings or ()), cluster, engine.value, port, decode_reads
    )
    if manifest:
        entry = {
            key: value
            for key, value in brief(fleet).items()
            if key in ("name", "cluster", "slo", "nodes", "instances")
        }
        try:
            manifest.write_text(
                yaml.safe_dump({"version": 1, "clusters": [entry]}, sort_keys=False, default_flow_style=None)
            )
        except OSError as error:
            raise InputError(f"cannot write {manifest}: {error.strerror}") from None
    uvloop.run(main.run(fleet, instances or [], store, sysfs, speed))
