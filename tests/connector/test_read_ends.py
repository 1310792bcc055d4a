"""The gateway's waits for the ends of reads, of which a connector remembers only so many."""

import asyncio

from twinpath_connector import read_ends


def test_a_wait_ends_when_its_read_does_or_when_its_turn_is_forgotten(monkeypatch):
    monkeypatch.setattr(read_ends, "REMEMBERED_REQUESTS", 2)

    async def run():
        ends = read_ends.ReadEnds()
        oldest = asyncio.create_task(ends.wait("oldest"))
        ends_later = asyncio.create_task(ends.wait("later"))
        await asyncio.sleep(0)
        assert not oldest.done()

        ends.announce("newest")
        await ends.wait("newest")
        await oldest
        assert not ends_later.done()

        ends.announce("later")
        await ends_later

    asyncio.run(asyncio.wait_for(run(), 30))
