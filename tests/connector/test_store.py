"""Blocks in both kinds of store: their format, their damage and their eviction."""

import asyncio
import time

import pytest
from hypothesis import given
from hypothesis import strategies as st

from tests.connector.planes import FORMAT, failures, keys_of, kv_of, store_prompt, until, with_planes
from twinpath_connector import saving
from twinpath_connector.errors import Failure, SetupError
from twinpath_connector.lookup import Lookup, Route
from twinpath_connector.settings import ConnectorSettings, peer_key


async def blocks_found(plane, keys):
    lookup = Lookup(plane, keys)
    await lookup.find(Route())
    slots = await lookup.stage()
    assert [bytes(slot.memory[: FORMAT.kv_bytes]) for slot in slots] == list(map(kv_of, keys[: len(slots)]))
    await lookup.close()
    return len(slots)


@given(st.integers(0, FORMAT.kv_bytes + FORMAT.trailer.size - 1), st.integers(0, 7))
def test_any_flipped_bit_and_any_other_key_is_noticed(position, bit):
    key, other = keys_of("a", 2)
    block = memoryview(bytearray(kv_of(key).ljust(FORMAT.size)))
    FORMAT.seal(block, key)
    FORMAT.verify(block, key)
    with pytest.raises(Failure):
        FORMAT.verify(block, other)
    block[position] ^= 1 << bit
    with pytest.raises(Failure):
        FORMAT.verify(block, key)


@with_planes
async def test_the_stored_start_of_a_prompt_is_found_whatever_its_length(planes, store):
    plane = await planes.start(store, slots=100)
    for stored in 0, 1, 7, 8, 9, 64, 79, 80:
        keys = keys_of(stored, 80)
        await store_prompt(plane, keys[:stored])
        assert await blocks_found(plane, keys) == stored
    assert not failures(plane)


@pytest.mark.parametrize("damage", ["short", "long", "flipped", "swapped", "empty"])
@with_planes
async def test_a_damaged_block_ends_the_hit_until_it_is_written_anew(planes, tmp_path, http_store, damage):
    keys = keys_of("a", 6)
    in_folder = await planes.start(tmp_path)
    by_http = await planes.start(http_store.url("any"))
    await store_prompt(in_folder, keys)
    files = [tmp_path / f"{key}.kv" for key in keys]
    good = files[3].read_bytes()
    damaged = {
        "short": good[:-1],
        "long": good + b"!",
        "flipped": good[:9] + bytes([good[9] ^ 1]) + good[10:],
        "swapped": files[2].read_bytes(),
        "empty": b"",
    }
    files[3].write_bytes(damaged[damage])
    http_store.objects |= {file.name: file.read_bytes() for file in files}

    for plane in in_folder, by_http:
        assert await blocks_found(plane, keys) == 3
        assert failures(plane) == {"damaged_block": 1}
        await store_prompt(plane, keys[3:])
        assert await blocks_found(plane, keys) == 6


@with_planes
async def test_blocks_from_before_a_reset_are_not_used(planes, store):
    plane = await planes.start(store)
    keys = keys_of("a", 4)
    await store_prompt(plane, keys)
    plane.not_before = time.time()
    assert await blocks_found(plane, keys) == 0
    await store_prompt(plane, keys)
    assert await blocks_found(plane, keys) == 4


@with_planes
async def test_two_writers_keep_the_store_within_its_limit_and_evict_unused_ends_first(planes, store):
    limit = {"store_gb": 30 * FORMAT.size / 1e9}
    writers = [await planes.start(store, **limit), await planes.start(store, **limit)]
    favourite = keys_of("favourite", 5)
    await store_prompt(writers[0], favourite)
    prompts = [keys_of(number, 5) for number in range(12)]
    for number, keys in enumerate(prompts):
        writer = writers[number % 2]
        await writer.writer.touch(favourite)
        await store_prompt(writer, keys)
        await writer.writer.close()

    present = [[await writers[0].store.contains(key) for key in keys] for keys in [favourite, *prompts]]
    assert 20 <= sum(map(sum, present)) <= 30
    assert present[0] == present[-1] == [True] * 5
    assert all(blocks == sorted(blocks, reverse=True) for blocks in present)


@with_planes
async def test_eviction_leaves_other_files_alone(planes, tmp_path):
    (tmp_path / "notes.kv").write_text("mine")
    plane = await planes.start(tmp_path, store_gb=2 * FORMAT.size / 1e9)
    await store_prompt(plane, keys_of("a", 9))
    await plane.writer.close()
    assert (tmp_path / "notes.kv").read_text() == "mine"
    assert len(list(tmp_path.iterdir())) <= 3


@with_planes
async def test_an_absent_folder_is_counted_and_used_once_it_is_back(planes, tmp_path, caplog):
    plane = await planes.start(tmp_path / "mount" / "store")
    keys = keys_of("a", 2)
    await store_prompt(plane, keys)
    assert await blocks_found(plane, keys) == 0
    assert failures(plane) == {"store_write": 2, "store_read": 1}
    (tmp_path / "mount").mkdir()
    await store_prompt(plane, keys)
    assert caplog.text.count("has made the store") == 1
    assert await blocks_found(plane, keys) == 2


@pytest.mark.parametrize(("path", "cause"), [("no/such", "No such file"), ("file", "Not a directory")])
@with_planes
async def test_a_store_that_cannot_work_is_reported_before_any_request(planes, tmp_path, caplog, path, cause):
    (tmp_path / "file").touch()
    plane = await planes.start(tmp_path / path)
    await plane.try_store()
    assert failures(plane) == {"store_read": 1}
    assert cause in caplog.text


@with_planes
async def test_a_store_that_has_failed_is_not_waited_for_until_it_answers_again(planes, http_store):
    plane = await planes.start(http_store.url("any"), timeout_s=600)
    keys = keys_of("a", 2)
    await store_prompt(plane, keys)
    http_store.faults["any"] = "down"
    await store_prompt(plane, keys_of("b", 1))
    assert await blocks_found(plane, keys) == 0

    http_store.faults["any"] = "silent"
    async with asyncio.timeout(60):  # a patient connector would wait for as long as the fault lasts
        assert await blocks_found(plane, keys) == 0
        await saving.save(plane, plane.hbm.compute(keys_of("c", 100)))
    assert failures(plane) == {"store_read": 2, "store_write": 1, "buffer_full": 1}
    http_store.mend()
    assert 2 in [await blocks_found(plane, keys) for _ in range(20)]


@with_planes
async def test_a_store_that_hangs_does_not_hold_on_to_hbm(planes, http_store):
    plane = await planes.start(http_store.url("any"), timeout_s=1)
    http_store.faults["any"] = "silent"
    async with asyncio.timeout(20):
        await saving.save(plane, plane.hbm.compute(keys_of("a", 500)))
    await until(lambda: failures(plane))
    assert failures(plane).keys() <= {"store_write", "buffer_full"}


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({}, "store: It must be given"),
        ({"store": "s", "bufer_gb": 1}, "bufer_gb: It is not an option"),
        ({"store": "s", "buffer_gb": 0}, "buffer_gb: It must be greater than 0"),
        ({"store": "s", "port": 70_000}, "port: It must be at most 65535"),
        ({"store": "s", "host": "a b"}, "host: It must be a host name or an address"),
        ({"stor": "s", "buffer_gb": 0}, "store: It must be given.*buffer_gb: .*stor: It is not an option"),
    ],
)
def test_an_option_that_cannot_work_is_refused_by_name(options, message):
    with pytest.raises(SetupError, match=message):
        ConnectorSettings.parse(options)


def test_beyond_loopback_a_key_is_needed(monkeypatch):
    monkeypatch.delenv("TWINPATH_CONNECTOR_KEY", raising=False)
    assert peer_key("127.0.0.2") == peer_key("::1") == ""
    with pytest.raises(SetupError, match="TWINPATH_CONNECTOR_KEY"):
        peer_key("192.0.2.1")
    with pytest.raises(SetupError, match="cannot dial"):
        peer_key("0.0.0.0")
