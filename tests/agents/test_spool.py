import json

import pytest

from agents.link.spool import Spool
from twin import InputError
from twin.specs.sample import Sample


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
