"""Pulls blocks from a peer's buffer with Mooncake's Transfer Engine, and verifies them."""

import asyncio
import json
import os
import time
from collections import defaultdict
from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from functools import partial
from itertools import product
from math import ceil
from typing import Literal, NamedTuple

from pydantic import BaseModel

from twinpath_connector.blocks import BlockFormat, ByteSpan, Trailer
from twinpath_connector.buffer import Slot, hold, release, run_in_thread, windows
from twinpath_connector.errors import Failure, FailureKind, SetupError
from twinpath_connector.memory import PULL_FAILED, SharedMemory
from twinpath_connector.settings import join_address

BATCHES_IN_FLIGHT = 2
BATCH_BYTES = 16 * 2**20
BATCH_PIECES = 256
"""Mooncake's TCP transport refuses a transfer when 1,024 are queued for one peer."""
SMALLEST_PIECE_BYTES = 2**19
"""Each piece costs a round trip over TCP, so Layer Blocks smaller than this travel with the next ones."""
FIRST_POLL_S = 0.0001
LONGEST_POLL_S = 0.001
TRANSFER_THREADS = 64
TCP_SLICE_BYTES = 2**20


class Endpoint(BaseModel):
    """An endpoint is where a peer's Transfer Engine listens, and a byte there that anyone may overwrite."""

    name: str
    spare_address: int


class Pull(NamedTuple):
    """One block, from its address in a peer's buffer to a slot here."""

    key: str
    source_address: int
    slot: Slot


class _PullStep(NamedTuple):
    """One batch: the same span of several blocks, and how to verify it."""

    pulls: Sequence[Pull]
    span: ByteSpan
    verify: Callable[[], None]
    arrived_layers: int = 0

    @property
    def slots(self) -> list[Slot]:
        return [pull.slot for pull in self.pulls]


class _PeerLink:
    """The batches that are under way from one peer. One that is overdue fails all who wait on the link."""

    def __init__(self) -> None:
        self.in_flight = 0
        self._stalled = False
        self._changed = asyncio.Event()

    async def wait_until(self, is_ready: Callable[[], bool]) -> None:
        while not self._stalled:
            if is_ready():
                return
            await self._changed.wait()
        raise Failure(FailureKind.PEER, "The peer has stopped sending.")

    def stall(self) -> None:
        self._stalled = True
        self._notify()

    def finish_batch(self) -> None:
        self.in_flight -= 1
        if not self.in_flight:
            self._stalled = False
        self._notify()

    def _notify(self) -> None:
        self._changed.set()
        self._changed.clear()


class MooncakeTransfer:
    def __init__(
        self, memory: SharedMemory, block_format: BlockFormat, host: str, devices: str, timeout_s: float
    ) -> None:
        _configure_mooncake(timeout_s)
        try:
            from mooncake.engine import TransferEngine
        except ImportError as error:
            raise SetupError(
                f"Mooncake's Transfer Engine cannot be imported ({error}). Install libibverbs, and the "
                "package mooncake-transfer-engine or, without a GPU, mooncake-transfer-engine-non-cuda."
            ) from None
        self._memory = memory
        self._format = block_format
        self._timeout_s = timeout_s
        self._links = defaultdict[str, _PeerLink](_PeerLink)
        self._threads = ThreadPoolExecutor(TRANSFER_THREADS, thread_name_prefix="twinpath-transfer")
        self._engine = TransferEngine()
        if self._engine.initialize(host, "P2PHANDSHAKE", "rdma", devices):  # it takes TCP with no device
            raise SetupError(f"Mooncake cannot start on {host}. Its log above says why.")
        if self._engine.register_memory(memory.address, memory.size):
            raise SetupError(
                "Mooncake cannot register the buffer. Raise `ulimit -l`, or use a smaller buffer."
            )
        topology = json.loads(self._engine.get_local_topology())
        has_rdma = any(nics for kinds in topology.values() for nics in kinds)
        if devices and not has_rdma:
            raise SetupError(f"Mooncake finds none of the RDMA devices {devices}.")
        self.transport: Literal["rdma", "tcp"] = (
            "rdma" if has_rdma and "MC_FORCE_TCP" not in os.environ else "tcp"
        )
        name = join_address(host, self._engine.get_rpc_port())
        self.endpoint = Endpoint(name=name, spare_address=memory.spare_address)

    async def pull_blocks(self, peer: Endpoint, pulls: Sequence[Pull]) -> None:
        """Pull whole blocks."""
        whole = ByteSpan(0, self._format.size)

        def verify(batch: Sequence[Pull]) -> None:
            for pull in batch:
                self._format.verify(pull.slot.memory, pull.key)

        steps = [_PullStep(batch, whole, partial(verify, batch)) for batch in _batches(pulls, whole)]
        await self._pull(peer, steps)

    async def pull_layers(self, peer: Endpoint, pulls: Sequence[Pull]) -> None:
        """Pull the blocks layer by layer, publishing each layer's arrival, or the failure, to the workers."""
        trailers: dict[Slot, Trailer] = {}

        def read_trailers(batch: Sequence[Pull]) -> None:
            for pull in batch:
                trailers[pull.slot] = self._format.read_trailer(pull.slot.memory, pull.key)

        def verify_layers(batch: Sequence[Pull], layers: Sequence[int]) -> None:
            for pull, layer in product(batch, layers):
                self._format.verify_layer(pull.slot.memory, trailers[pull.slot], layer)

        span = self._format.trailer
        steps = [_PullStep(batch, span, partial(read_trailers, batch)) for batch in _batches(pulls, span)]
        spans = self._format.layers
        layers_per_piece = ceil(SMALLEST_PIECE_BYTES / spans[0].size)
        for layers in windows(range(len(spans)), layers_per_piece):
            span = ByteSpan(spans[layers[0]].start, sum(spans[layer].size for layer in layers))
            for batch in _batches(pulls, span):
                verify = partial(verify_layers, batch, layers)
                steps.append(_PullStep(batch, span, verify, arrived_layers=layers[-1] + 1))
        try:
            await self._pull(peer, steps)
        except BaseException:
            self._memory.arrived_layers[[pull.slot.index for pull in pulls]] = PULL_FAILED
            raise

    async def _pull(self, peer: Endpoint, steps: Sequence[_PullStep]) -> None:
        """Verify each step's bytes while the next steps' are on the wire."""
        moving: dict[int, asyncio.Task[None]] = {}
        try:
            for number, step in enumerate(steps):
                for ahead in range(number, min(len(steps), number + BATCHES_IN_FLIGHT + 1)):
                    if ahead not in moving:
                        moving[ahead] = asyncio.create_task(self._move(peer, steps[ahead]))
                await moving[number]
                await run_in_thread(None, step.slots, step.verify)
                if step.arrived_layers:
                    self._memory.arrived_layers[[slot.index for slot in step.slots]] = step.arrived_layers
        except Failure as failure:
            raise Failure(FailureKind.PEER, f"A transfer from {peer.name} failed. {failure}") from failure
        finally:
            for task in moving.values():
                task.cancel()
            await asyncio.gather(*moving.values(), return_exceptions=True)

    async def _move(self, peer: Endpoint, step: _PullStep) -> None:
        """Move one batch. If the caller stops waiting, the batch keeps its slots until it has ended."""
        link = self._links[peer.name]
        await link.wait_until(lambda: link.in_flight < BATCHES_IN_FLIGHT)
        loop = asyncio.get_running_loop()
        deadline = loop.call_later(self._timeout_s, link.stall)

        def on_done(_: object) -> None:
            deadline.cancel()
            release(step.slots)
            link.finish_batch()

        link.in_flight += 1
        hold(step.slots)
        batch = loop.run_in_executor(self._threads, self._read, peer, step)
        batch.add_done_callback(on_done)
        await link.wait_until(batch.done)
        if not batch.result():
            raise Failure(FailureKind.PEER, "The connection broke.")

    def _read(self, peer: Endpoint, step: _PullStep) -> bool:
        """Read one batch, and return only when no more of its bytes can arrive.

        Mooncake's own wait spins on a core, and returns at the first piece that fails while later pieces may
        still land. So a one-byte write follows the batch down the same ordered lane, as a fence. Its status
        can be polled, and once it has ended, so has everything before it.
        """
        targets = [pull.slot.address + step.span.start for pull in step.pulls]
        sources = [pull.source_address + step.span.start for pull in step.pulls]
        batch = self._engine.batch_transfer_async_read(
            peer.name, targets, sources, [step.span.size] * len(targets)
        )
        if not batch:
            return False
        fence = self._engine.transfer_submit_write(
            peer.name, self._memory.spare_address, peer.spare_address, 1
        )
        pause_s = FIRST_POLL_S
        while fence > 0 and self._engine.transfer_check_status(fence) == 0:
            time.sleep(pause_s)
            pause_s = min(2 * pause_s, LONGEST_POLL_S)
        succeeded: bool = self._engine.get_batch_transfer_status([batch]) == 0
        if not succeeded and (fence <= 0 or self.transport == "rdma"):
            time.sleep(self._timeout_s)  # RDMA's queue pairs are not ordered among themselves
        return succeeded


def _batches(pulls: Sequence[Pull], span: ByteSpan) -> Iterator[Sequence[Pull]]:
    return windows(pulls, max(1, min(BATCH_PIECES, BATCH_BYTES // span.size)))


def _configure_mooncake(timeout_s: float) -> None:
    os.environ["MC_TCP_LANES_PER_PEER"] = "1"  # the fence depends on these two
    os.environ["MC_TCP_ENABLE_CONNECTION_POOL"] = "1"
    os.environ.setdefault("MC_LOG_LEVEL", "ERROR")
    os.environ.setdefault("MC_TCP_SLICE_SIZE", str(TCP_SLICE_BYTES))
    for name in "MC_TCP_PROGRESS_TIMEOUT_SEC", "MC_TCP_STATUS_TIMEOUT_SEC", "MC_HANDSHAKE_CONNECT_TIMEOUT":
        os.environ.setdefault(name, str(ceil(timeout_s)))
