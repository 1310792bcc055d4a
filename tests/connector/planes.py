"""Data planes with real sockets and Mooncake, and a dictionary in place of HBM.

Run as a module, it serves one plane, so that a test can stop or kill a peer.
"""

import asyncio
import ctypes
import random
import sys
import time
from contextlib import AsyncExitStack
from functools import wraps

from benchmarks.ports import free_port
from twinpath_connector import saving
from twinpath_connector.blocks import BlockFormat, block_keys
from twinpath_connector.memory import SharedMemory
from twinpath_connector.peers.channel import Credentials
from twinpath_connector.plane import DataPlane
from twinpath_connector.serving.server import Server
from twinpath_connector.settings import ConnectorSettings

FORMAT = BlockFormat([16_384] * 3)


def keys_of(prompt, blocks):
    return block_keys("test", (f"{prompt} {position}".encode() for position in range(blocks)))


def kv_of(key):
    return random.Random(key).randbytes(FORMAT.kv_bytes)


class Hbm(dict):
    async def copy_in(self, slots, block_ids):
        for slot, block_id in zip(slots, block_ids, strict=True):
            self[block_id] = bytes(slot.memory[: FORMAT.kv_bytes])

    async def copy_out(self, block_ids, slots):
        for slot, block_id in zip(slots, block_ids, strict=True):
            slot.memory[: FORMAT.kv_bytes] = self[block_id]

    def compute(self, keys):
        """Fill in blocks as a pass would, with each key as its own block id."""
        self.update({key: kv_of(key) for key in keys})
        now = time.time()
        return [saving.ComputedBlock(key, key, position, now) for position, key in enumerate(keys)]


class Planes(AsyncExitStack):
    def __init__(self):
        super().__init__()
        self.started = []

    async def start(self, store, slots=40, key="", identity="one model", **options):
        settings = ConnectorSettings.parse(
            {"store": str(store), "port": free_port(), "timeout_s": 2} | options
        )
        memory = SharedMemory.create(FORMAT, slots * FORMAT.size)
        plane = DataPlane(settings, FORMAT, memory, Credentials(key, {"the model": identity}), Hbm())
        server = Server(plane)
        await server.start()
        self.push_async_callback(plane.close)
        self.push_async_callback(server.close)
        self.started.append(plane)
        # Mooncake's destructor blocks for a second, and the collector would run it in the middle of a test.
        ctypes.pythonapi.Py_IncRef(ctypes.py_object(plane.transfer))
        return plane


async def until(check, within_s=30):
    async with asyncio.timeout(within_s):
        while not check():
            await asyncio.sleep(0.01)


def is_empty(plane):
    return plane.buffer.free == plane.buffer.memory.slots and not plane.reader.queued_blocks


def failures(plane):
    return {kind: count for kind, count in plane.stats.totals.failures.items() if count}


async def store_prompt(plane, keys):
    await saving.save(plane, plane.hbm.compute(keys))
    await until(lambda: plane.buffer.outbound.free == plane.buffer.outbound.capacity)


def with_planes(test):
    """Run an async test, and then check that no plane has leaked a slot."""

    @wraps(test)
    def run(planes, **fixtures):
        async def main():
            async with planes, asyncio.timeout(90):
                await test(planes, **fixtures)
                await until(lambda: all(map(is_empty, planes.started)))

        asyncio.run(main())

    return run


async def serve(store):
    async with Planes() as planes:
        print((await planes.start(store)).settings.address, flush=True)
        await asyncio.to_thread(sys.stdin.read)


if __name__ == "__main__":
    asyncio.run(serve(sys.argv[1]))
