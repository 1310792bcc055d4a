"""Serves some or all of a fleet's instances from this process."""

import asyncio
import time
from contextlib import AsyncExitStack
from pathlib import Path

from aiohttp import ClientSession, ClientTimeout, TCPConnector

from agents.emulator.fleet import HOST, port_of
from agents.emulator.sglang import Sglang
from agents.emulator.store import Store
from agents.emulator.timer import EngineTimer
from agents.emulator.vllm import Vllm
from agents.serving import cancel_and_wait, serving, until_signalled
from twin.errors import InputError
from twin.scheduling.engine_map import EngineMap
from twin.simulator.links import Link
from twin.specs.definition import ClusterDefinition


async def run(
    fleet: ClusterDefinition, only: list[str], store_path: Path | None, sysfs: Path | None, speed: float
) -> None:
    engine_map, names = EngineMap.of(fleet), [each.name for each in fleet.instances]
    if unknown := set(only) - set(names):
        raise InputError(f"--instance {min(unknown)}: they are {', '.join(names)}")
    cluster, instances = (
        engine_map.cluster,
        [each for each in fleet.instances if each.name in (only or names)],
    )
    nodes = {
        node.name: node.storage_bytes_per_s
        for node in fleet.nodes
        if any(node.name in each.nodes for each in instances)
    }
    links = {
        name: Link(speed * rate * cluster.calibration.storage_efficiency) for name, rate in nodes.items()
    }
    store, chores = Store(store_path, cluster.storage.block_tokens), []
    async with AsyncExitStack() as stack:
        session = await stack.enter_async_context(
            ClientSession(connector=TCPConnector(limit=0), timeout=ClientTimeout())
        )
        for each in instances:
            side = engine_map.engines[each.role]
            ranks = sorted((one for one in side if one.instance.name == each.name), key=lambda one: one.rank)
            pace = EngineTimer(cluster, ranks, links, speed)
            engine = (Vllm if each.engine == "vllm" else Sglang)(fleet, each, pace, store, session)
            await stack.enter_async_context(serving(engine.application(), HOST, port_of(each)))
            chores.append(pace.run())
            print(
                f"{each.name}: emulated {each.engine} {each.role} of {engine.model} at {each.url}", flush=True
            )
        if sysfs:
            chores.append(_publish(sysfs, links, nodes, speed))
        running = asyncio.gather(*chores)
        await until_signalled(running)
        await cancel_and_wait(running)


async def _publish(sysfs: Path, links: dict[str, Link], rates: dict[str, float], speed: float) -> None:
    """Each node's storage NIC, as a folder that `twinpath-agent run --sysfs` reads."""
    while True:
        for name, link in links.items():
            received = round(link.carried_bytes(time.monotonic()))
            files = {
                "statistics/rx_bytes": received,
                "statistics/tx_bytes": 0,
                "speed": round(speed * rates[name] * 8e-6),
                "operstate": "up",
            }
            for file, value in files.items():
                path = sysfs / name / "class/net/storage0" / file
                path.parent.mkdir(parents=True, exist_ok=True)
                path.with_suffix(".new").write_text(f"{value}\n")
                path.with_suffix(".new").replace(path)
        await asyncio.sleep(0.1)
