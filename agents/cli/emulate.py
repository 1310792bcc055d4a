"""The command that serves emulated engines, on which to try the gateway."""

from enum import StrEnum
from pathlib import Path
from typing import Annotated

from typer import Argument, Option

from agents.cli.options import Settings
from twin.errors import InputError
from twin.io.console import require_distinct
from twin.units import MAX_PORT


class EngineChoice(StrEnum):
    vllm = "vllm"
    sglang = "sglang"


def emulate(
    scenario: Annotated[str, Argument(help="A scenario's file or built-in name. Its cluster is emulated.")],
    engine: Annotated[
        EngineChoice, Option(case_sensitive=False, help="The engine whose protocol and metrics are served.")
    ] = EngineChoice.vllm,
    port: Annotated[
        int, Option(min=1, max=MAX_PORT, help="The first instance's port, on loopback. The others follow it.")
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
    served_model_name: Annotated[
        str | None, Option(help="Serve the model under this name. By default it is the preset's.")
    ] = None,
    max_model_len: Annotated[
        int | None,
        Option(min=2, help="The most tokens of a prompt and its answer. By default, a rank's KV cache."),
    ] = None,
    max_queued_requests: Annotated[
        int | None,
        Option(
            min=0,
            help="Refuse a request with 503 if so many are unfinished on a vLLM instance, "
            "or wait for their first token on an SGLang rank.",
        ),
    ] = None,
    response_store: Annotated[
        bool,
        Option(
            "--response-store",
            help="Store responses, for previous_response_id. SGLang does so only on colocated instances.",
        ),
    ] = False,
    omit_prefill_cached_tokens: Annotated[
        bool,
        Option(
            "--omit-prefill-cached-tokens",
            help="Leave remote_prefill_cached_tokens out of vLLM's handover, "
            "so that decode reports every prompt as cached.",
        ),
    ] = False,
) -> None:
    """Serve stand-ins for a cluster's engines, with no GPU. Their answers are filler."""
    import uvloop

    from agents.emulator import main
    from agents.emulator.fleet import fleet_of, write_manifest
    from agents.emulator.options import EngineOptions
    from twin.io.files import load_scenario_with_files

    loaded, files = load_scenario_with_files(scenario, settings=settings or ())
    require_distinct({"--manifest": manifest, "--store": store}, files)
    if (store or sysfs) and not loaded.cluster.store:
        raise InputError("--store and --sysfs need a shared store, and this cluster has storage: none")
    fleet = fleet_of(loaded, cluster, engine.value, port, decode_reads)
    if manifest:
        write_manifest(fleet, manifest)
    options = EngineOptions(
        served_model_name=served_model_name,
        max_model_len=max_model_len,
        max_queued_requests=max_queued_requests,
        response_store=response_store,
        omit_prefill_cached_tokens=omit_prefill_cached_tokens,
    )
    uvloop.run(main.run(fleet, options, instances or [], store, sysfs, speed))
