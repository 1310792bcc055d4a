import json
import random
import sqlite3
import zlib
from contextlib import closing

import pytest

from agents.link import spool as spool_module
from agents.link.spool import Spool
from twin import InputError
from twin.specs.sample import Sample

PAGE = 4096
COUNT = 120
MOST_ROWS_IN_A_PAGE = 30


def sample(sequence):
    """Every tenth sample is larger than two pages, even when it is compressed."""
    noise = random.Random(sequence)
    names = [noise.randbytes(20).hex() for _ in range(400 if sequence % 10 == 0 else 2)]
    return Sample(boot_id="boot", sequence=sequence, taken_at=sequence, interval_s=1, departed_nodes=names)


def fill(spool, count):
    for sequence in range(1, count + 1):
        spool.add(Sample(boot_id="boot", sequence=sequence, taken_at=sequence, interval_s=1))


def drain(spool):
    sequences = []
    while len(spool):
        mark, batch = spool.oldest()
        sequences += [json.loads(text)["sequence"] for text in batch]
        spool.discard(mark)
    return sequences


def test_a_full_spool_keeps_the_newest_within_its_size(tmp_path):
    spool = Spool(tmp_path / "spool", 64 * 1024)
    fill(spool, 3000)
    assert (tmp_path / "spool").stat().st_size <= 64 * 1024
    assert spool.dropped > 1000
    assert drain(spool) == list(range(spool.dropped + 1, 3001))


def test_it_outlives_its_agent_and_serves_one_at_a_time(tmp_path):
    spool = Spool(tmp_path / "spool")
    fill(spool, 250)
    with pytest.raises(InputError, match="of its own"):
        Spool(tmp_path / "spool")
    spool.close()
    assert drain(Spool(tmp_path / "spool")) == list(range(1, 251))


@pytest.fixture
def path(tmp_path):
    """Return a spool as the first release wrote it, whose first samples have been sent."""
    path = tmp_path / "spool"
    with closing(sqlite3.connect(path)) as db, db:
        db.executescript("""
            PRAGMA page_size = 4096; PRAGMA user_version = 1;
            CREATE TABLE IF NOT EXISTS samples (id INTEGER PRIMARY KEY AUTOINCREMENT, json BLOB);
        """)
        rows = [(10**7 + sequence, sample(sequence).pack()) for sequence in range(1, COUNT + 1)]
        db.executemany("INSERT INTO samples VALUES (?, ?)", rows)
    return path


def add_one_and_drain(spool):
    """Return the earlier samples that are sent. A new sample must follow them."""
    spool.add(sample(COUNT + 1))
    *earlier, newest = drain(spool)
    assert newest == COUNT + 1
    assert earlier == sorted(set(earlier))
    return earlier


def restarted(path):
    with closing(Spool(path)) as spool:
        return add_one_and_drain(spool)


def test_the_first_release_s_spool_is_sent_whole(path, caplog):
    assert restarted(path) == list(range(1, COUNT + 1))
    assert not caplog.text


def test_any_zeroed_page_costs_only_the_samples_in_it(path, caplog):
    whole = path.read_bytes()
    for start in range(0, len(whole), PAGE):
        damaged = whole[:start] + bytes(PAGE) + whole[start + PAGE :]
        path.write_bytes(damaged)
        caplog.clear()
        kept = restarted(path)
        assert len(kept) >= COUNT - (0 if start < 3 * PAGE else MOST_ROWS_IN_A_PAGE)
        assert f"the spool {path} is damaged" in caplog.text
    assert {each.name for each in path.parent.iterdir()} == {"spool", "spool.damaged"}


@pytest.mark.parametrize("share", [0.0001, 0.001, 0.02, 0.5, 0.9, 0.999])
def test_a_spool_that_is_cut_short_keeps_its_start(path, caplog, share):
    damaged = path.read_bytes()[: int(share * path.stat().st_size)]
    path.write_bytes(damaged)
    assert len(restarted(path)) >= share * COUNT - MOST_ROWS_IN_A_PAGE
    assert "is damaged" in caplog.text
    if share < 0.999:  # SQLite itself finds this damage, before anything is added.
        assert path.with_name("spool.damaged").read_bytes() == damaged


@pytest.mark.parametrize("filler", [b"\xff", b"x"])
def test_a_header_that_is_overwritten_costs_nothing(path, caplog, filler):
    path.write_bytes(filler * PAGE + path.read_bytes()[PAGE:])
    assert len(restarted(path)) == COUNT
    assert f"is moved to spool.damaged; {COUNT} samples could still be read" in caplog.text


def test_random_damage_never_silences_it(path):
    whole = path.read_bytes()
    noise = random.Random(0)
    for _ in range(60):
        damaged = bytearray(whole)
        for _ in range(noise.randint(1, 5)):
            start = noise.randrange(0, len(whole), 512)
            damaged[start : start + 512] = noise.choice(
                [bytes(512), noise.randbytes(512), whole[PAGE:][:512]]
            )
        path.write_bytes(damaged)
        path.with_name("spool-journal").write_bytes(noise.choice([bytes(PAGE), noise.randbytes(PAGE)]))
        assert restarted(path)


@pytest.mark.parametrize(
    "row", [b"", bytes(90), zlib.compress(b'{"boot_id": '), zlib.compress(b"1"), "text", None]
)
def test_a_bad_row_spoils_no_other(path, caplog, row):
    with closing(sqlite3.connect(path)) as db, db:
        db.execute("UPDATE samples SET json = ? WHERE id = 10000005", [row])
    assert restarted(path) == [sequence for sequence in range(1, COUNT + 1) if sequence != 5]
    assert "is damaged" in caplog.text


def test_damage_under_a_batch_that_is_being_sent_loses_no_later_sample(path, caplog):
    with closing(Spool(path)) as spool:
        last_id, _ = spool.oldest()
        path.write_bytes(bytes(path.stat().st_size))
        spool._db.execute("PRAGMA shrink_memory")
        spool.add(sample(COUNT + 1))
        spool.discard(last_id)
        assert "is damaged" in caplog.text
    assert drain(Spool(path)) == [COUNT + 1]


def test_samples_wait_in_memory_while_the_file_cannot_be_written(path, caplog, monkeypatch):
    """tests/e2e/test_observing.py fills a real disk."""
    monkeypatch.setattr(spool_module, "RETRY_FILE_S", 0)
    with closing(Spool(path)) as spool:
        spool._db.execute("PRAGMA query_only = ON")
        last_id, batch = spool.oldest()
        spool.discard(last_id)
        assert "cannot be written" in caplog.text
        spool.add(sample(COUNT + 1))
        assert "can be written again" in caplog.text
    assert drain(Spool(path)) == list(range(len(batch) + 1, COUNT + 2))


def test_a_second_agent_does_not_set_the_first_one_s_spool_aside(path):
    path.write_bytes(bytes(PAGE) + path.read_bytes()[PAGE:])
    with closing(Spool(path)) as first:
        with pytest.raises(InputError, match="of its own"):
            Spool(path)
        assert len(add_one_and_drain(first)) == COUNT


def test_a_file_that_is_no_spool_is_refused_and_left_alone(tmp_path):
    (tmp_path / "notes").write_text("These are my notes.\n" * 1000)
    with closing(sqlite3.connect(tmp_path / "database")) as db:
        db.execute("CREATE TABLE clusters (name)")
    with closing(sqlite3.connect(tmp_path / "newer")) as db:
        db.execute("PRAGMA user_version = 2")
    before = {file: file.read_bytes() for file in tmp_path.iterdir()}
    causes = {"notes": "not a spool", "database": "not a spool", "newer": "newer agent"}
    for name, cause in (causes | {".": "Is a directory", "notes/spool": "cannot use"}).items():
        with pytest.raises(InputError, match=cause):
            Spool(tmp_path / name)
    assert {file: file.read_bytes() for file in tmp_path.iterdir()} == before
