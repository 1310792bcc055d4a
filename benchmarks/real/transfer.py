"""KV between two processes' buffers over loopback: by the connector, and by Mooncake alone.

Run as a module, it is the side that holds the blocks.
"""

import asyncio
import ctypes
import mmap
import os
import subprocess
import sys
import time
from collections.abc import Awaitable, Callable, Iterator
from contextlib import contextmanager
from statistics import median
from typing import NamedTuple

from pydantic import BaseModel

from twinpath_connector.blocks import BlockFormat, block_keys
from twinpath_connector.buffer import Buffer
from twinpath_connector.memory import SharedMemory
from twinpath_connector.transfer import Endpoint, MooncakeTransfer, Pull

HOST = "127.0.0.1"
FORMAT = BlockFormat([2**19] * 32)
"""A block of 128 tokens of Llama 3.1 8B, in BF16."""
BLOCKS = 32
KEYS = block_keys("transfer", (bytes([number]) for number in range(BLOCKS)))
SIZE = BLOCKS * FORMAT.size
ROUNDS = 15
TIMEOUT_S = 30


class Rates(NamedTuple):
    """Each is a median, in bytes a second."""

    bare: float
    layer_by_layer: float
    whole_blocks: float


class Source(BaseModel):
    endpoint: Endpoint
    addresses: list[int]


def measure() -> Rates:
    """Take turns, so that a change in the host's load falls on all three alike."""
    with _child("source") as (_, printed), _child("bare") as (bare, _):
        source = Source.model_validate_json(printed)

        async def copy_bare() -> None:
            assert bare.stdin
            assert bare.stdout
            print(source.endpoint.name, min(source.addresses), file=bare.stdin, flush=True)
            assert bare.stdout.readline() == "0\n", "The bare copy failed."

        return asyncio.run(_take_turns(source, copy_bare))


async def _take_turns(source: Source, copy_bare: Callable[[], Awaitable[None]]) -> Rates:
    buffer, transfer = _open_buffer()
    pulls = list(map(Pull, KEYS, source.addresses, await buffer.main.take(BLOCKS)))
    ways: list[Callable[[], Awaitable[None]]] = [
        copy_bare,
        lambda: transfer.pull_layers(source.endpoint, pulls),
        lambda: transfer.pull_blocks(source.endpoint, pulls),
    ]
    rates: list[list[float]] = [[] for _ in ways]
    for _ in range(ROUNDS):
        for way, its_rates in zip(ways, rates, strict=True):
            started_at = time.monotonic()
            await way()
            its_rates.append(SIZE / (time.monotonic() - started_at))
    return Rates(*map(median, rates))


@contextmanager
def _child(role: str) -> Iterator[tuple["subprocess.Popen[str]", str]]:
    """Start a process in that role, and yield it with the line by which it says that it is ready."""
    command = [sys.executable, "-m", __spec__.name, role]
    with subprocess.Popen(command, stdin=subprocess.PIPE, stdout=subprocess.PIPE, text=True) as child:
        assert child.stdout
        try:
            yield child, child.stdout.readline()
        finally:
            child.kill()


def _open_buffer() -> tuple[Buffer, MooncakeTransfer]:
    memory = SharedMemory.create(FORMAT, 1.25 * SIZE)
    return Buffer(memory, FORMAT), MooncakeTransfer(memory, FORMAT, HOST, "", TIMEOUT_S)


async def _hold_blocks() -> None:
    buffer, transfer = _open_buffer()
    slots = await buffer.main.take(BLOCKS)
    for key, slot in zip(KEYS, slots, strict=True):
        slot.memory[: FORMAT.kv_bytes] = os.urandom(FORMAT.kv_bytes)
        FORMAT.seal(slot.memory, key)
    source = Source(endpoint=transfer.endpoint, addresses=[slot.address for slot in slots])
    print(source.model_dump_json(), flush=True)
    sys.stdin.read()


def _copy_on_request() -> None:
    """Read all of the bytes in one call, with no checksum and with Mooncake's own number of lanes."""
    os.environ.update(MC_LOG_LEVEL="ERROR", MC_TCP_ENABLE_CONNECTION_POOL="1", MC_TCP_SLICE_SIZE=str(2**20))
    from mooncake.engine import TransferEngine

    memory = mmap.mmap(-1, SIZE)
    address = ctypes.addressof(ctypes.c_char.from_buffer(memory))
    engine = TransferEngine()
    engine.initialize(HOST, "P2PHANDSHAKE", "rdma", "")
    engine.register_memory(address, SIZE)
    print("ready", flush=True)
    for line in sys.stdin:
        peer, source_address = line.split()
        print(engine.transfer_sync_read(peer, address, int(source_address), SIZE), flush=True)


if __name__ == "__main__":
    if sys.argv[1] == "source":
        asyncio.run(_hold_blocks())
    else:
        _copy_on_request()
