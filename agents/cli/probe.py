"""The commands of the path probe."""

import asyncio
import signal
from importlib.util import find_spec
from pathlib import Path
from typing import Annotated

from typer import Argument, Exit, Option, Typer

from agents.cli.options import (
    DEFAULT_SERVER,
    Json,
    Port,
    Server,
    Settings,
    read_listening_key,
    read_secret,
    uplink_to,
)
from twin.errors import InputError
from twin.io.console import require_writable
from twin.io.output_files import write_output
from twin.io.terminal import say_json
from twin.units import MIB

KEY_VARIABLE = "TWINPATH_PROBE_KEY"
app = Typer(
    help=f"Move real bytes over both read paths. Give every host and the driver the same {KEY_VARIABLE}.",
    no_args_is_help=True,
)


@app.command()
def serve(
    storage: Annotated[str, Option(help="The shared store: its folder as this host mounts it, or its URL.")],
    host: Annotated[str, Option(help="This host's address on the compute network.")] = "127.0.0.1",
    port: Port = 7600,
    buffer_mb: Annotated[int, Option(min=1, max=2**20, help="The MiB of DRAM for blocks in transit.")] = 1024,
    depth: Annotated[int, Option(min=1, max=256, help="The queue depth of storage reads.")] = 8,
    devices: Annotated[
        str, Option(help="The RDMA devices of the compute network, as in mlx5_0,mlx5_1.")
    ] = "",
    for_s: Annotated[float, Option(min=1, max=86400, help="Exit after this many seconds.")] = 900,
) -> None:
    """Wait for a run on a prefill or decode host.

    Mooncake opens ports on every address, with no authentication.
    """
    _require_extra()
    import uvloop
    from pydantic import ValidationError

    from agents.probe.plane_factory import PlaneFactory
    from agents.probe.server import ProbeServer
    from twin.io.http import require_http_url
    from twinpath_connector.errors import SetupError
    from twinpath_connector.settings import ConnectorSettings

    key = read_listening_key(KEY_VARIABLE, host)
    if "://" in storage:
        require_http_url(storage)
    elif not Path(storage).is_dir():
        raise InputError(f"--storage {storage} is not a folder")
    try:
        settings = ConnectorSettings(store=storage or ".", host=host, port=port, devices=devices, depth=depth)
    except ValidationError:
        raise InputError(f"--host {host} with --port {port} is not an address that peers can dial") from None
    try:
        planes = PlaneFactory(settings, buffer_mb * MIB, key)
    except SetupError as error:
        raise InputError(str(error)) from None
    uvloop.run(ProbeServer(planes, key).serve(for_s))


@app.command()
def run(
    scenario: Annotated[str, Argument(help="A scenario's file or built-in name.")],
    storage: Annotated[Path, Option(help="The shared folder. The probe makes a scratch folder inside it.")],
    hosts: Annotated[
        list[str],
        Option("--host", metavar="NODE=URL", help="A node's `probe serve`. Give one for each node."),
    ],
    policy: Annotated[str | None, Option(help="Use this policy in place of the scenario's.")] = None,
    trace: Annotated[
        Path | None, Option(help="Replay this trace in place of the scenario's workload.")
    ] = None,
    settings: Settings = None,
    seconds: Annotated[float, Option(min=1, max=3600, help="The length of the run.")] = 30,
    scratch_mb: Annotated[
        int, Option(min=1, help="The MiB of blocks to write. They are then read in rotation.")
    ] = 1024,
    cluster: Annotated[
        str | None, Option(help="Take this cluster's topology from the control plane, and follow its plans.")
    ] = None,
    server: Server = DEFAULT_SERVER,
    out: Annotated[
        Path | None, Option(help="Write the report to this file, for `twinpath calibrate`.")
    ] = None,
    as_json: Json = False,
) -> None:
    """Replay a workload's KV loads as far as host memory. Exit with 1 if a load failed on both paths."""
    _require_extra()
    from agents.cli.printing import show_probe
    from agents.probe.main import ProbeRun
    from twin.io.files import load_scenario_with_files
    from twin.io.signals import stop_signals

    urls = _parse_hosts(hosts)
    if cluster and policy:
        raise InputError("with --cluster the policy is that cluster's, so leave out --policy")
    loaded, files = load_scenario_with_files(scenario, trace, policy, settings or ())
    require_writable({"--out": out}, files)
    uplink = uplink_to(server, cluster, source="probe", kind="probe") if cluster else None
    # Until the replay begins, a signal must raise an exception, so that the scratch folder is removed.
    for number in set(stop_signals()) - {signal.SIGINT}:
        signal.signal(number, signal.default_int_handler)
    probe = ProbeRun(
        scenario=loaded,
        urls=urls,
        storage=storage,
        scratch_bytes=scratch_mb * MIB,
        seconds=seconds,
        key=read_secret(KEY_VARIABLE),
        uplink=uplink,
    )
    report = asyncio.run(probe.measure())
    try:
        if as_json:
            say_json(report.model_dump_json(indent=2))
        else:
            show_probe(report)
    finally:  # After a hangup, printing fails.
        if out:
            write_output(out, report.model_dump_json(indent=2))
    if report.failed_loads:
        raise Exit(1)


def _parse_hosts(options: list[str]) -> dict[str, str]:
    """Return each node's URL from the `--host` options."""
    from twin.io.http import require_http_url

    urls: dict[str, str] = {}
    for option in options:
        node, _, url = option.partition("=")
        url = url.rstrip("/")
        if not url or node in urls or url in urls.values():
            raise InputError(
                "give each node once, with a probe of its own: --host prefill-0=http://ADDRESS:7600"
            )
        urls[node] = require_http_url(url)
    return urls


def _require_extra() -> None:
    if not find_spec("xxhash"):
        raise InputError("the probe needs its extra: pip install 'twinpath[probe]'")
