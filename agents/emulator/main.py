"""Serves some or all of a fleet's instances from this process."""

import asyncio
import time
from collections.abc import Callable, Coroutine
from contextlib import AsyncExitStack
from functools import partial
from pathlib import Path
from typing import Any

from aiohttp import ClientSession, ClientTimeout, TCPConnector

from agents.emulator.engine import EmulatedEngine
from agents.emulator.fleet import HOST, port_of
from agents.emulator.options import EngineOptions
from agents.emulator.sglang import EmulatedSglang
from agents.emulator.store import EmulatedStore
from agents.emulator.timer import EngineTimer
from agents.emulator.vllm import EmulatedVllm
from agents.serving import serving
from agents.tasks import beside, until_signalled
from twin.errors import InputError
from twin.io.terminal import say
from twin.scheduling.engine_map import EngineMap, MappedEngine
from twin.simulator.links import Link
from twin.specs.definition import ClusterDefinition
from twin.specs.topology import InstanceSpec

ENGINES: dict[str, type[EmulatedEngine]] = {"vllm": EmulatedVllm, "sglang": EmulatedSglang}
SYSFS_INTERVAL_S = 0.1
BYTES_PER_MEGABIT = 125_000


async def run(
    fleet: ClusterDefinition,
    options: EngineOptions,
    only: list[str],
    store_path: Path | None,
    sysfs: Path | None,
    speed: float,
) -> None:
    engine_map = EngineMap.of(fleet)
    cluster = engine_map.cluster
    instances = _select_instances(fleet, only)
    node_names = {name for instance in instances for name in instance.nodes}
    storage_nodes = [node for node in fleet.nodes if node.name in node_names and cluster.store]
    line_rates = {node.name: speed * node.storage_bytes_per_s for node in storage_nodes}
    links = {name: Link(rate * cluster.calibration.storage_efficiency) for name, rate in line_rates.items()}
    store = EmulatedStore(store_path, cluster.block_tokens) if cluster.store else None
    loops: list[Callable[[], Coroutine[Any, Any, None]]] = []
    async with AsyncExitStack() as stack:
        session = ClientSession(connector=TCPConnector(limit=0), timeout=ClientTimeout())
        await stack.enter_async_context(session)
        for instance in instances:
            timer = EngineTimer(cluster, _ranks_of(instance, engine_map), links, speed)
            engine = ENGINES[str(instance.engine)](fleet, instance, options, timer, store, session)
            await stack.enter_async_context(serving(engine.application(), HOST, port_of(instance)))
            loops.append(timer.run)
            description = f"emulated {instance.engine} {instance.role} of {engine.model}"
            say(f"{instance.name}: {description} at {instance.url}")
        if sysfs:
            loops.append(partial(_publish_nics, sysfs, links, line_rates))
        async with beside(*(loop() for loop in loops)):
            await until_signalled()


def _select_instances(fleet: ClusterDefinition, only: list[str]) -> list[InstanceSpec]:
    names = [instance.name for instance in fleet.instances]
    for name in only:
        if name not in names:
            raise InputError(f"--instance {name}: there is no such instance; choose from {', '.join(names)}")
    return [instance for instance in fleet.instances if not only or instance.name in only]


def _ranks_of(instance: InstanceSpec, engine_map: EngineMap) -> list[MappedEngine]:
    engines = [
        engine for engine in engine_map.engines[instance.role] if engine.instance.name == instance.name
    ]
    return sorted(engines, key=lambda engine: engine.rank)


async def _publish_nics(sysfs: Path, links: dict[str, Link], line_rates: dict[str, float]) -> None:
    """Keep writing each node's storage NIC as a folder that `twinpath-agent run --sysfs` can read."""
    while True:
        for node_name, link in links.items():
            folder = sysfs / node_name / "class/net/storage0"
            _write_atomically(folder / "statistics/rx_bytes", round(link.carried_bytes(time.monotonic())))
            _write_atomically(folder / "statistics/tx_bytes", 0)
            _write_atomically(folder / "speed", round(line_rates[node_name] / BYTES_PER_MEGABIT))
            _write_atomically(folder / "operstate", "up")
        await asyncio.sleep(SYSFS_INTERVAL_S)


def _write_atomically(path: Path, value: object) -> None:
    path.parent.mkdir(parents=True, exist_ok=True)
    draft = path.with_suffix(".new")
    draft.write_text(f"{value}\n")
    draft.replace(path)
