"""KV between two processes' buffers over loopback: by the connector, and by Mooncake alone.

Run as a module, it is one of the two child processes: the one that holds the blocks, or the bare reader.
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
BUFFER_BYTES = 1.25 * SIZE
"""The buffer has room for the blocks beside its transit pools."""


class TransferRates(NamedTuple):
    """Each rate is a median, in bytes a second."""

    bare: float
    layer_by_layer: float
    whole_blocks: float


class SourceBlocks(BaseModel):
    endpoint: Endpoint
    addresses: list[int]


def measure() -> TransferRates:
    """Take turns, so that a change in the host's load falls on all three alike."""
    with _child("source") as (_, printed), _child("bare") as (bare, _):
        source = SourceBlocks.model_validate_json(printed)

        async def copy_bare() -> None:
            assert bare.stdin
            assert bare.stdout
            print(source.endpoint.name, min(source.addresses), file=bare.stdin, flush=True)
            assert bare.stdout.readline() == "0\n", "The bare copy failed."

        return asyncio.run(_take_turns(source, copy_bare))


async def _take_turns(source: SourceBlocks, copy_bare: Callable[[], Awaitable[None]]) -> TransferRates:
    buffer, transfer = _open_buffer()
    slots = await buffer.main.take(BLOCKS)
    pulls = [Pull(*block) for block in zip(KEYS, source.addresses, slots, strict=True)]
    bare = []
    layer_by_layer = []
    whole_blocks = []
    for _ in range(ROUNDS):
        bare.append(await _bytes_per_s(copy_bare()))
        layer_by_layer.append(await _bytes_per_s(transfer.pull_layers(source.endpoint, pulls)))
        whole_blocks.append(await _bytes_per_s(transfer.pull_blocks(source.endpoint, pulls)))
    return TransferRates(median(bare), median(layer_by_layer), median(whole_blocks))


async def _bytes_per_s(copy: Awaitable[None]) -> float:
    started_at = time.monotonic()
    await copy
    return SIZE / (time.monotonic() - started_at)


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
    memory = SharedMemory.create(FORMAT, BUFFER_BYTES)
    return Buffer(memory, FORMAT), MooncakeTransfer(memory, FORMAT, HOST, "", TIMEOUT_S)


async def _hold_blocks() -> None:
    buffer, transfer = _open_buffer()
    slots = await buffer.main.take(BLOCKS)
    for key, slot in zip(KEYS, slots, strict=True):
        slot.memory[: FORMAT.kv_bytes] = os.urandom(FORMAT.kv_bytes)
        FORMAT.seal(slot.memory, key)
    source = SourceBlocks(endpoint=transfer.endpoint, addresses=[slot.address for slot in slots])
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
