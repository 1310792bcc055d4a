"""The store that emulated engines in several processes share."""

import sqlite3
from contextlib import closing

from agents.emulator.store import EmulatedStore, block_keys

BLOCK_TOKENS = 4


def test_an_engine_that_is_paused_in_a_write_costs_the_others_only_their_hits(tmp_path):
    store = EmulatedStore(tmp_path / "store", BLOCK_TOKENS)
    old = block_keys("", b"o" * 64, BLOCK_TOKENS)
    new = block_keys("", b"n" * 64, BLOCK_TOKENS)
    store.write(old)
    with closing(sqlite3.connect(tmp_path / "store", isolation_level=None)) as paused:
        paused.execute("BEGIN EXCLUSIVE")
        assert store.held_tokens(old) == 0
        store.write(new)
    assert (store.held_tokens(old), store.held_tokens(new)) == (16, 0)
    store.write(new)
    assert store.held_tokens(new) == 16
