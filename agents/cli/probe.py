"""The commands of the path probe."""

import asyncio
import os
import signal
from importlib.util import find_spec
from pathlib import Path
from typing import Annotated

from typer import Argument, Exit, Option, Typer

from agents.cli.options import DEFAULT_SERVER, LOOPBACK, Json, Port, Server, Settings, uplink_to
from twin.errors import InputError
from twin.io.console import require_writable

app = Typer(
    help="Move real bytes over both read paths. Every part takes TWINPATH_PROBE_KEY.", no_args_is_help=True
)


@app.command()
def serve(
    storage: Annotated[str, Option(help="The shared folder as this host mounts it, or its URL.")],
    host: Annotated[str, Option(help="This host's address on the compute network.")] = "127.0.0.1",
    port: Port = 7600,
    buffer_mb: Annotated[int, Option(min=1, max=2**20, help="DRAM for blocks on their way.")] = 1024,
    depth: Annotated[int, Option(min=1, max=256, help="Storage reads at once.")] = 8,
    devices: Annotated[str, Option(help="RDMA devices of the compute network, as in mlx5_0,mlx5_1.")] = "",
    for_s: Annotated[float, Option(min=1, max=86400, help="Until it ends by itself.")] = 900,
) -> None:
    """Wait on a prefill or decode host. Mooncake opens ports on every address, with no authentication."""
    _require_extra()
    import uvloop
    from pydantic import ValidationError

    from agents.probe.plane_factory import PlaneFactory
    from agents.probe.server import ProbeServer
    from twin.io.http import require_http_url
    from twinpath_connector.errors import SetupError
    from twinpath_connector.settings import Settings as PlaneSettings

    if not _key() and host not in LOOPBACK:
        raise InputError(f"--host {host} lets other machines in, so set TWINPATH_PROBE_KEY")
    if not (require_http_url(storage) if "://" in storage else Path(storage).is_dir()):
        raise InputError(f"--storage {storage} is not a folder")
    try:
        settings = PlaneSettings(store=storage or ".", host=host, port=port, devices=devices, depth=depth)
    except ValidationError:
        raise InputError(f"--host {host} with --port {port} is not an address that peers can dial") from None
    try:
        planes = PlaneFactory(settings, buffer_mb * 2**20, _key())
    except SetupError as error:
        raise InputError(str(error)) from None
    uvloop.run(ProbeServer(planes, _key()).serve(for_s))


@app.command()
def run(
    scenario: Annotated[str, Argument(help="A file or a built-in name.")],
    storage: Annotated[Path, Option(help="The shared folder, in which it makes one of its own.")],
    hosts: Annotated[list[str], Option("--host", metavar="NODE=URL", help="Each node's `probe serve`.")],
    policy: Annotated[str | None, Option(help="In place of the scenario's.")] = None,
    trace: Annotated[Path | None, Option(help="In place of its workload.")] = None,
    settings: Settings = None,
    seconds: Annotated[float, Option(min=1, max=3600)] = 30,
    scratch_mb: Annotated[int, Option(min=1, help="Of blocks, which are read in rotation.")] = 1024,
    cluster: Annotated[str | None, Option(help="Take its topology, and follow its live plans.")] = None,
    server: Server = DEFAULT_SERVER,
    out: Annotated[Path | None, Option(help="Write the report here, for `twinpath calibrate`.")] = None,
    as_json: Json = False,
) -> None:
    """Replay a workload's KV loads as far as host memory. Exits 1 if a load failed on both paths."""
    _require_extra()
    from agents.cli.printing import show_probe
    from agents.probe.main import ProbeRun
    from twin.io.files import load_scenario
    from twin.io.http import require_http_url

    urls = {name: url.rstrip("/") for name, _, url in (each.partition("=") for each in hosts)}
    if not all(urls.values()) or len(set(map(require_http_url, urls.values()))) < len(hosts):
        raise InputError("give each node once, with a probe of its own: --host prefill-0=http://ADDRESS:7600")
    if cluster and policy:
        raise InputError("with --cluster the policy is that cluster's, so leave out --policy")
    require_writable("--out", out)
    uplink = uplink_to(server, cluster, "probe", "probe") if cluster else None
    for number in signal.SIGTERM, signal.SIGHUP:  # so that the scratch folder is removed
        signal.signal(number, signal.default_int_handler)
    played = load_scenario(scenario, trace, policy, settings or ())
    report = asyncio.run(
        ProbeRun(played, urls, storage, scratch_mb * 2**20, seconds, _key(), uplink).measure()
    )
    if as_json:
        print(report.model_dump_json(indent=2))
    else:
        show_probe(report)
    if out:
        out.write_text(report.model_dump_json(indent=2), encoding="utf-8")
    raise Exit(bool(report.failed_loads))


def _require_extra() -> None:
    if not find_spec("xxhash"):
        raise InputError("the probe needs its extra: pip install 'twinpath[probe]'")


def _key() -> str:
    return os.environ.get("TWINPATH_PROBE_KEY", "").strip()
