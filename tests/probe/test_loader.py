"""Faults that only a transfer can have, on real planes whose Transfer Engine is a memory copy."""

import asyncio
import ctypes
import sys
from types import SimpleNamespace

import pytest

from agents.probe.loader import Loader
from agents.probe.plane_factory import PlaneFactory
from agents.probe.scratch import scratch_in
from agents.probe.wire import Load, Peer
from benchmarks.ports import free_port
from twinpath_connector.serving.server import Server
from twinpath_connector.settings import ConnectorSettings
from twinpath_connector.transfer import MooncakeTransfer


class IdleEngine:
    """Unlike Mooncake's, it opens no port."""

    def initialize(self, *arguments):
        return 0

    def register_memory(self, address, size):
        return 0

    def get_local_topology(self):
        return "{}"

    def get_rpc_port(self):
        return 1


def copy(transfer, peer, step):
    for pull in step.pulls:
        start = step.span.start
        ctypes.memmove(pull.slot.address + start, pull.source_address + start, step.span.size)
    return True


def garble(transfer, peer, step):
    copy(transfer, peer, step)
    step.pulls[0].slot.memory[step.span.start] ^= 1
    return True


def break_off(transfer, peer, step):
    return False


async def counters_after_a_load_on_decode(storage, setup):
    prefill, decode = (
        PlaneFactory(ConnectorSettings(store=str(storage), port=free_port()), 2**20, "key").open(setup)
        for _ in range(2)
    )
    server = Server(decode)
    await server.start()
    peer = Peer(address=decode.settings.address, buffer_blocks=128, transport="tcp", past_page_cache=True)
    loader = Loader(prefill, setup)
    retried = await loader.load(
        Load(scratch=setup.scratch, blocks={"prefill": [], "decode": [0, 1, 0]}, decode=peer)
    )
    assert retried == loader.counters().retried_blocks
    await server.close()
    for plane in prefill, decode:
        await plane.close()
        assert plane.buffer.main.free == plane.buffer.main.capacity
    return loader.counters()


@pytest.mark.parametrize(
    ("read", "path", "retried", "bad_checksums"),
    [(copy, "decode", 0, 0), (garble, "prefill", 3, 1), (break_off, "prefill", 3, 0)],
)
def test_a_failed_transfer_is_never_credited_to_decode(
    monkeypatch, tmp_path, read, path, retried, bad_checksums
):
    monkeypatch.setitem(sys.modules, "mooncake.engine", SimpleNamespace(TransferEngine=IdleEngine))
    monkeypatch.setattr(MooncakeTransfer, "_read", read)
    with scratch_in(tmp_path, [3000, 3000], size_bytes=1) as setup:
        counters = asyncio.run(counters_after_a_load_on_decode(tmp_path, setup))
    assert counters.verified_bytes == {"prefill": 0, "decode": 0} | {path: 3 * 6000}
    assert counters.retried_blocks == retried
    assert counters.bad_checksums == bad_checksums
