"""Both read paths, handoffs and retention, between data planes over real sockets and Mooncake."""

import asyncio
import random
import signal
import socket
import subprocess
import sys
from uuid import uuid4

import pytest
from aiohttp import request

from tests.connector.planes import (
    FORMAT,
    failures,
    is_empty,
    keys_of,
    kv_of,
    store_prompt,
    until,
    with_planes,
)
from tests.support import ROOT
from twinpath_connector import handoffs, saving, transfer
from twinpath_connector.lookup import Lookup, Route
from twinpath_connector.memory import PULL_FAILED
from twinpath_connector.store import sharing
from twinpath_connector.streaming import StreamedLoad


async def stream(plane, lookup):
    """Load the lookup's hit into HBM, check its bytes, and return how many blocks arrived."""
    block_ids = [object() for _ in range(lookup.hit.blocks)]
    load = StreamedLoad(plane, lookup, 0, block_ids)
    await load.run()
    loaded = [plane.hbm.pop(block_id) for block_id in block_ids[: load.loaded]]
    assert loaded == list(map(kv_of, lookup.keys[: load.loaded]))
    return load.loaded


async def load(plane, keys, route):
    lookup = Lookup(plane, keys)
    try:
        await lookup.find(route)
        return await stream(plane, lookup)
    finally:
        await lookup.close()


async def hand_off(prefill, decode, keys):
    handoff_id = uuid4().hex
    prefill.hbm.compute(keys)
    offered = asyncio.create_task(prefill.handoffs.offer(handoff_id, {key: key for key in keys}))
    lookup = Lookup(decode, keys)
    try:
        await lookup.take_handoff(prefill.settings.address, handoff_id)
        return await stream(decode, lookup)
    finally:
        await lookup.close()
        prefill.handoffs.cancel(handoff_id)
        await offered


def blocks_read(plane):
    return plane.stats.totals.read_bytes / FORMAT.size


@pytest.mark.parametrize(("share", "on_decode"), [(0, 0), (0.3, 3), (1, 10)])
@with_planes
async def test_each_side_reads_its_share_and_only_what_decode_lacks_goes_back(
    planes, store, share, on_decode
):
    prefill = await planes.start(store)
    decode = await planes.start(store)
    keys = keys_of("a", 12)
    await store_prompt(decode, keys[:10])

    lookup = Lookup(prefill, keys)
    await lookup.find(Route(decode.settings.address, share))
    slots = await lookup.stage()
    assert await lookup.pull_layers()
    assert [bytes(slot.memory[: FORMAT.kv_bytes]) for slot in slots] == list(map(kv_of, keys[:10]))
    assert (blocks_read(prefill), blocks_read(decode)) == (10 - on_decode, on_decode)

    lookup.release_slots()
    assert await hand_off(prefill, decode, keys) == 12
    assert decode.stats.totals.loaded_bytes["handoff"] == (12 - on_decode) * FORMAT.size
    await lookup.close()


@with_planes
async def test_the_first_layer_of_every_block_is_published_before_the_last_is_verified(
    planes, tmp_path, monkeypatch
):
    monkeypatch.setattr(transfer, "SMALLEST_PIECE_BYTES", FORMAT.layers[0].size)
    prefill = await planes.start(tmp_path)
    decode = await planes.start(tmp_path)
    keys = keys_of("a", 4)
    await store_prompt(decode, keys)
    lookup = Lookup(prefill, keys)
    await lookup.find(Route(decode.settings.address, 1))
    indexes = [slot.index for slot in await lookup.stage()]

    seen = set()
    pulling = asyncio.create_task(lookup.pull_layers())
    while not pulling.done():
        seen.add(tuple(prefill.buffer.memory.arrived_layers[indexes]))
        await asyncio.sleep(0)
    assert seen >= {(0, 0, 0, 0), (1, 1, 1, 1), (2, 2, 2, 2)}
    await lookup.close()


@pytest.mark.parametrize("share", [0, 0.5, 1])
@with_planes
async def test_a_prompt_longer_than_both_buffers_streams_through_them(planes, store, share):
    prefill = await planes.start(store, slots=2)
    decode = await planes.start(store, slots=5)
    keys = keys_of("a", 20)
    await store_prompt(decode, keys)
    assert await load(prefill, keys, Route(decode.settings.address, share)) == 20
    assert blocks_read(decode) == 20 * share
    assert await hand_off(prefill, decode, keys) == 20


@pytest.mark.parametrize("slots", [4, 40])
@pytest.mark.parametrize("fault", ["down", "hang"])
@pytest.mark.parametrize(("broken", "share"), [("prefill", 0), ("decode", 1), ("decode", 0.5)])
@with_planes
async def test_a_path_that_fails_costs_a_read_on_the_other(planes, http_store, broken, share, fault, slots):
    sides = {
        side: await planes.start(http_store.url(side), slots, timeout_s=1) for side in ("prefill", "decode")
    }
    keys = keys_of("a", 8)
    await store_prompt(sides["decode"], keys)
    http_store.faults[broken] = fault
    assert await load(sides["prefill"], keys, Route(sides["decode"].settings.address, share)) == 8
    assert failures(sides[broken])["store_read"] >= 1


@with_planes
async def test_retained_kv_feeds_the_next_turn_with_no_read_and_gives_way_newest_first(planes, tmp_path):
    prefill = await planes.start(tmp_path)
    decode = await planes.start(tmp_path, slots=14)
    turns = {name: keys_of(name, 5) for name in ("old", "new", "no room", "stored")}
    await store_prompt(decode, turns["stored"])
    for name in "old", "new", "no room":
        await saving.retain(decode, decode.hbm.compute(turns[name]), name, keep_s=60)
    assert [await decode.retention.reserve(name) for name in ("no room", "new", "old")] == [0, 5, 5]

    assert await load(prefill, turns["stored"], Route(decode.settings.address, 1)) == 5
    assert await decode.retention.reserve("new") == 0
    assert await load(prefill, keys_of("old", 7), Route(decode.settings.address, resumes="old")) == 5
    assert (blocks_read(prefill), blocks_read(decode)) == (0, 5)
    assert decode.stats.totals.retained_fed_bytes == 5 * FORMAT.size


@pytest.mark.parametrize(("decodes_store", "counted"), [("same", {}), ("other", {"mismatch": 1})])
@with_planes
async def test_prefill_notices_a_decode_engine_that_writes_to_another_store(
    planes, tmp_path, monkeypatch, decodes_store, counted
):
    monkeypatch.setattr(sharing, "CHECK_EVERY_S", 0)
    prefill = await planes.start(tmp_path / "same")
    decode = await planes.start(tmp_path / decodes_store)
    for turn in range(sharing.MISSES_IN_A_ROW):
        keys = keys_of(f"turn {turn}", 2)
        await store_prompt(decode, keys)
        for _ in range(2):  # the same block counts once
            assert await hand_off(prefill, decode, keys) == 2
    await asyncio.sleep(0.2)
    assert failures(prefill) == counted
    assert ("not in this engine's store" in str(prefill.stats.recent_mismatch)) == bool(counted)


@with_planes
async def test_what_nobody_comes_for_expires(planes, tmp_path, monkeypatch):
    monkeypatch.setattr(handoffs, "LEASE_S", 0.1)
    plane = await planes.start(tmp_path)
    await saving.retain(plane, plane.hbm.compute(keys_of("a", 3)), "turn", keep_s=0.1)
    assert not is_empty(plane)
    await plane.handoffs.offer("turn", {})
    assert failures(plane) == {"expired": 1}


@pytest.mark.parametrize("first", ["the offer", "the release"])
@with_planes
async def test_a_handoff_that_the_gateway_releases_ends_whichever_comes_first(planes, tmp_path, first):
    plane = await planes.start(tmp_path)

    async def release(turn_id):
        async with request("DELETE", f"http://{plane.settings.address}/turns/{turn_id}") as response:
            assert response.ok

    other = asyncio.create_task(plane.handoffs.offer("other", {}))
    if first == "the release":
        await release("turn")
    offered = asyncio.create_task(plane.handoffs.offer("turn", {}))
    if first == "the offer":
        await release("turn")
    await offered
    assert not failures(plane)
    assert not other.done()
    await release("other")
    await other


@pytest.mark.parametrize("route", ["/session", "/stats"])
@with_planes
async def test_a_caller_that_hangs_up_before_its_answer_leaves_no_error_in_the_log(
    planes, tmp_path, caplog, route
):
    plane = await planes.start(tmp_path)
    lines = [
        f"GET {route} HTTP/1.1",
        "Host: peer",
        "Connection: Upgrade",
        "Upgrade: websocket",
        "Sec-WebSocket-Version: 13",
        f"Sec-WebSocket-Key: {'A' * 22}==",
    ]
    # This blocks the plane's loop, so the request and the hang-up reach it together.
    with socket.create_connection((plane.settings.host, plane.settings.port)) as caller:
        caller.sendall("\r\n".join([*lines, "", ""]).encode())
    async with request("GET", f"http://{plane.settings.address}/health") as response:
        assert response.ok
    assert not caplog.records


@with_planes
async def test_the_gateways_routes_take_only_a_turns_id(planes, tmp_path):
    plane = await planes.start(tmp_path)
    for method, route in ("DELETE", ""), ("POST", "/reserve"), ("GET", "/read"):
        async with request(method, f"http://{plane.settings.address}/turns/{'x' * 65}{route}") as response:
            assert response.status == 404


@pytest.mark.parametrize(
    ("other", "cause"),
    [({"key": "another"}, "TWINPATH_CONNECTOR_KEY"), ({"identity": "x"}, "differs in the model")],
)
@with_planes
async def test_a_peer_with_another_key_or_model_is_not_used(planes, tmp_path, other, cause):
    prefill = await planes.start(tmp_path, key="ours")
    decode = await planes.start(tmp_path, **{"key": "ours"} | other)
    keys = keys_of("a", 3)
    await store_prompt(prefill, keys)
    lookup = Lookup(prefill, keys)
    hit = await lookup.find(Route(decode.settings.address, 1))
    assert (hit.local_blocks, blocks_read(decode), failures(prefill)) == (3, 0, {"mismatch": 1})
    assert cause in str(lookup.path_failure)
    await lookup.close()


@with_planes
async def test_a_block_that_changes_in_the_peers_buffer_is_never_published(planes, tmp_path):
    prefill = await planes.start(tmp_path)
    decode = await planes.start(tmp_path)
    keys = keys_of("a", 2)
    await store_prompt(decode, keys)
    lookup = Lookup(prefill, keys)
    hit = await lookup.find(Route(decode.settings.address, 1))
    memory = decode.buffer.memory
    memory.view[hit.peer_addresses[1] - memory.address + FORMAT.layers[2].start] ^= 1
    slots = await lookup.stage()
    assert not await lookup.pull_layers()
    assert prefill.buffer.memory.arrived_layers[slots[0].index] == PULL_FAILED
    await lookup.close()


@pytest.mark.parametrize("fault", [signal.SIGKILL, signal.SIGSTOP])
@with_planes
async def test_no_byte_of_a_failed_pull_lands_in_a_slot_that_is_free_again(planes, tmp_path, fault):
    prefill = await planes.start(tmp_path, timeout_s=1)
    keys = keys_of("a", 30)
    await store_prompt(prefill, keys)
    command = [sys.executable, "-m", "tests.connector.planes", tmp_path]
    with subprocess.Popen(
        command, cwd=ROOT, stdin=subprocess.PIPE, stdout=subprocess.PIPE, text=True
    ) as peer:
        try:
            route = Route(peer.stdout.readline().strip(), 1)
            assert await load(prefill, keys, route) == 30
            lookup = Lookup(prefill, keys)
            await lookup.find(route)
            await lookup.stage()
            peer.send_signal(fault)
            assert not await lookup.pull_layers()
            await lookup.close()
            assert await load(prefill, keys[:2], route) == 2

            peer.send_signal(signal.SIGCONT)
            await until(lambda: is_empty(prefill))
            slots = prefill.buffer.memory.view[: prefill.buffer.memory.slots * FORMAT.size]
            slots[:] = bytes(len(slots))
            await asyncio.sleep(1)
            assert not any(slots)
            if fault == signal.SIGSTOP:
                read_before = blocks_read(prefill)
                assert await load(prefill, keys, route) == 30
                assert blocks_read(prefill) == read_before
        finally:
            peer.kill()


@pytest.mark.parametrize("seed", range(3))
@with_planes
async def test_many_turns_in_small_buffers_neither_deadlock_nor_leak_when_some_are_cancelled(
    planes, tmp_path, seed
):
    rng = random.Random(seed)
    prefills = [await planes.start(tmp_path, slots) for slots in (6, 20)]
    decodes = [await planes.start(tmp_path, slots) for slots in (6, 20)]
    prompts = [keys_of(number, rng.randint(1, 24)) for number in range(8)]
    for keys in prompts:
        await store_prompt(decodes[0], keys)

    async def turn(keys, prefill, decode, share):
        lookup = Lookup(prefill, keys)
        try:
            await lookup.find(Route(decode.settings.address, share, resumes=keys[0]))
            assert await stream(prefill, lookup) == len(keys)
            lookup.release_slots()
            assert await hand_off(prefill, decode, keys) == len(keys)
        finally:
            await lookup.close()
        await saving.retain(decode, decode.hbm.compute(keys), keys[0], keep_s=1)

    choices = prompts, prefills, decodes, (0, 0.5, 1)
    turns = [asyncio.create_task(turn(*map(rng.choice, choices))) for _ in range(80)]
    cancelled = turns[::3]
    for task in cancelled:
        asyncio.get_running_loop().call_later(rng.uniform(0, 1), task.cancel)
    await asyncio.wait(turns)
    for task in turns:
        assert (task in cancelled and task.cancelled()) or task.result() is None
