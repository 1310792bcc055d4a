"""The command that runs the gateway."""

from collections.abc import Mapping, Sized
from contextlib import ExitStack, closing
from pathlib import Path
from typing import Annotated

from typer import Option

from agents.cli import kubernetes
from agents.cli.options import (
    DEFAULT_SERVER,
    NO_CLUSTER,
    Port,
    Server,
    read_listening_key,
    read_secret,
    state_path,
    uplink_to,
)
from twin.errors import InputError
from twin.io.console import require_distinct

TOKEN_FOR_EACH = "give TWINPATH_TOKEN a token for each --cluster, in their order and separated by commas"


def gateway(
    server: Server = DEFAULT_SERVER,
    cluster: Annotated[
        list[str] | None,
        Option(
            envvar="TWINPATH_CLUSTER",
            help="The cluster's name on the control plane. Repeat it to serve several, chosen by `model`.",
        ),
    ] = None,
    name: Annotated[
        str, Option(help="This gateway's name. Each of a cluster's gateways needs its own.")
    ] = "gateway",
    host: Annotated[
        str, Option(help="The address to listen on. Any address but loopback needs TWINPATH_API_KEY.")
    ] = "127.0.0.1",
    port: Port = 8080,
    state: Annotated[
        list[Path] | None,
        Option(
            help="The file that keeps the last topology and plan, one for each --cluster. "
            "By default it is in your state folder."
        ),
    ] = None,
    record: Annotated[
        list[Path] | None,
        Option(
            help="Append each request's token counts and times to this turns table, one for each --cluster."
        ),
    ] = None,
    max_queue: Annotated[
        int, Option(min=1, help="Answer 429 while this many requests already wait for a cluster.")
    ] = 1024,
    max_wait_s: Annotated[
        float, Option(min=0.01, max=3600, help="The seconds for which a request may wait for an engine.")
    ] = 60,
    max_held_mib: Annotated[
        int, Option(min=1, help="Answer 429 while requests and answers hold this many MiB of memory.")
    ] = 512,
    client_timeout_s: Annotated[
        float,
        Option(
            min=0.01, max=3600, help="Cut off a client that sends or reads nothing for this many seconds."
        ),
    ] = 30,
    drain_s: Annotated[
        float, Option(min=0.01, max=3600, help="The seconds that requests get to finish after SIGTERM.")
    ] = 120,
    stall_s: Annotated[
        float,
        Option(min=1, max=86400, help="Treat an engine as hung after this many seconds with no progress."),
    ] = 60,
    selectors: kubernetes.Selectors = None,
    namespaces: kubernetes.Namespaces = None,
    role_label: kubernetes.RoleLabel = None,
    engine_port: kubernetes.EnginePort = None,
    models: kubernetes.ModelNames = None,
    hardware: kubernetes.HardwareName = None,
) -> None:
    """Serve OpenAI's and Anthropic's APIs in front of vLLM or SGLang.

    Clients must give the key in TWINPATH_API_KEY, or one in TWINPATH_CLASS_KEYS (as in people=KEY,batch=KEY).
    The engines are given the key in TWINPATH_ENGINE_KEY.
    For several clusters, TWINPATH_TOKEN has a token for each, in their order and separated by commas.
    """
    import uvloop

    from agents.gateway import main
    from agents.gateway.front.access import ApiKeys
    from agents.gateway.plan_store import PlanStore
    from agents.gateway.serving_cluster import QueueLimits
    from agents.gateway.turns_table import TurnsTable
    from agents.gateway.upstream import ClusterLink
    from agents.link.uplink import RefusedAgent

    class_keys = read_secret("TWINPATH_CLASS_KEYS")
    shared_key = (
        read_secret("TWINPATH_API_KEY") if class_keys else read_listening_key("TWINPATH_API_KEY", host)
    )
    settings = main.GatewaySettings(
        host=host,
        port=port,
        api_keys=ApiKeys(shared_key, class_keys),
        engine_key=_engine_key(),
        queue=QueueLimits(max_queue, max_wait_s),
        max_held_bytes=max_held_mib * 2**20,
        client_timeout_s=client_timeout_s,
        drain_s=drain_s,
        stall_s=stall_s,
    )
    clusters = cluster or []
    tokens = [token.strip() for token in read_secret("TWINPATH_TOKEN").split(",")]
    if len(tokens) == 1:
        tokens *= len(clusters)  # The control plane says so if the token is not for them all.
    _check_one_for_each(clusters, tokens, {"--state": state or [], "--record": record or []})
    _require_one_each(clusters, {"--kubernetes": selectors, "--model": models})
    with ExitStack() as open_files:
        links = []
        for index, cluster_name in enumerate(clusters):
            uplink = uplink_to(server, cluster_name, name, "gateway", token=tokens[index])
            path = state[index] if state else state_path(f"{cluster_name}.{name}.json")
            selector = selectors[index] if selectors else None
            model = models[index] if models else None
            fleet = kubernetes.pod_fleet(
                selector, namespaces, role_label, engine_port, model=model, hardware=hardware
            )
            plans = PlanStore(cluster_name, path, name, pods=fleet.description if fleet else None)
            if fleet and not fleet.watch_problem:  # The saved pods' addresses may belong to others by now.
                plans.on_pods(fleet.read_once())
            turns = open_files.enter_context(closing(TurnsTable(record[index]))) if record else None
            links.append(ClusterLink(uplink, plans, turns, fleet))
        try:
            uvloop.run(main.run(links, settings))
        except RefusedAgent as refusal:
            if len(set(tokens)) < len(clusters):
                raise InputError(f"{refusal}; {TOKEN_FOR_EACH}") from None
            raise


def _engine_key() -> str:
    key = read_secret("TWINPATH_ENGINE_KEY")
    if not key.isprintable():
        raise InputError("TWINPATH_ENGINE_KEY has a line break or another control character in it")
    return key


def _check_one_for_each(clusters: list[str], tokens: list[str], files: dict[str, list[Path]]) -> None:
    if not clusters:
        raise InputError(NO_CLUSTER)
    if len(set(clusters)) < len(clusters):
        raise InputError("a cluster is named twice in --cluster")
    if len(tokens) != len(clusters):
        raise InputError(f"there are {len(tokens)} tokens for {len(clusters)} clusters: {TOKEN_FOR_EACH}")
    _require_one_each(clusters, files)
    outputs: dict[str, Path | None] = {}
    for option, paths in files.items():
        for cluster, path in zip(clusters, paths, strict=False):
            outputs[option if len(clusters) == 1 else f"{cluster}'s {option}"] = path
    require_distinct(outputs)


def _require_one_each(clusters: list[str], values_by_option: Mapping[str, Sized | None]) -> None:
    for option, values in values_by_option.items():
        if values and len(values) != len(clusters):
            raise InputError(f"give {option} once for each --cluster, in their order")
