"""The command that serves emulated engines, on which to try the gateway."""

from enum import StrEnum
from pathlib import Path
from typing import Annotated

from typer import Argument, Option

from agents.cli.options import Settings
from twin.io.console import require_distinct


class EngineChoice(StrEnum):
    vllm = "vllm"
    sglang = "sglang"


def emulate(
    scenario: Annotated[str, Argument(help="A scenario's file or built-in name. Its cluster is emulated.")],
    engine: Annotated[
        EngineChoice, Option(case_sensitive=False, help="The engine whose protocol and metrics are served.")
    ] = EngineChoice.vllm,
    port: Annotated[
        int, Option(min=1, max=65535, help="The first instance's port, on loopback. The others follow it.")
    ] = 9000,
    settings: Settings = None,
    manifest: Annotated[
        Path | None, Option(help="Write the cluster's manifest to this file, for `twinpath apply`.")
    ] = None,
    cluster: Annotated[str, Option(help="The cluster's name in the manifest.")] = "emulated",
    decode_reads: Annotated[
        bool, Option("--decode-reads", help="Emulate vLLM's experimental p2p tier, so that decode can read.")
    ] = False,
    instances: Annotated[
        list[str] | None, Option("--instance", help="Serve only this instance. This may be repeated.")
    ] = None,
    store: Annotated[
        Path | None, Option(help="Keep the KV store's index in this file, to share it with other processes.")
    ] = None,
    sysfs: Annotated[
        Path | None, Option(help="Write each node's storage NIC counters below this folder.")
    ] = None,
    speed: Annotated[
        float, Option(min=0.001, max=1e6, help="Run this many times as fast as real engines would.")
    ] = 1,
) -> None:
    """Serve stand-ins for a cluster's engines, with no GPU. Their answers are filler."""
    import uvloop

    from agents.emulator import main
    from agents.emulator.fleet import fleet_of, write_manifest
    from twin.io.files import load_scenario_with_files

    loaded, files = load_scenario_with_files(scenario, settings=settings or ())
    require_distinct({"--manifest": manifest, "--store": store}, files)
    fleet = fleet_of(loaded, cluster, engine.value, port, decode_reads)
    if manifest:
        write_manifest(fleet, manifest)
    uvloop.run(main.run(fleet, instances or [], store, sysfs, speed))
