"""Links that KV contends for, and how a transfer crosses them chunk by chunk."""

from collections.abc import Generator, Iterable
from typing import Any, NamedTuple

from simpy import Environment, Event

Steps = Generator[Event, Any, None]
"""This is the type of a SimPy process, or of a part of one."""

CHUNK_TOKENS = 1024
"""KV moves in chunks of this many tokens. Chunks a sixteenth of the size give much the same results."""
MIN_CHUNK_BYTES = 16 * 2**20


class SharedLink:
    """One direction of a NIC, a DRAM bus or the store.

    Hardware interleaves transfers packet by packet, so all the chunks on a link share its rate evenly.
    A queue of whole chunks, as in `simpy.Resource`, would hold a small layer up behind a large read.
    """

    def __init__(self, env: Environment, bytes_per_s: float) -> None:
        self.env = env
        self.bytes_per_s = bytes_per_s
        self.carried_bytes = 0.0
        self._speed = 1.0
        self._collectives_share = 0.0
        self._busy_s = 0.0
        self._unsent_bytes: dict[Event, float] = {}
        """Each chunk on the link is known by the event of its arrival."""
        self._updated_s = env.now
        self._alarm: Event | None = None

    def transmit(self, size_bytes: float) -> Event:
        """Put a chunk on the link, and return the event that all of it has crossed."""
        self._catch_up()
        crossed = self.env.event()
        self._unsent_bytes[crossed] = size_bytes
        self.carried_bytes += size_bytes
        self._set_alarm()
        return crossed

    def set_speed(self, speed: float) -> None:
        """Slow the link to a share of its rate, as a fault does."""
        self._catch_up()
        self._speed = speed
        self._set_alarm()

    def give_to_collectives(self, share: float) -> None:
        """Leave KV only the rest of the link, until the next call."""
        self._catch_up()
        self._collectives_share = share
        self._set_alarm()

    def busy_s(self) -> float:
        """Return how long the link has spent on KV and on collectives."""
        self._catch_up()
        return self._busy_s

    def _bytes_per_s_for_each(self) -> float:
        return self.bytes_per_s * self._speed * (1 - self._collectives_share) / len(self._unsent_bytes)

    def _catch_up(self) -> None:
        elapsed_s = self.env.now - self._updated_s
        self._updated_s = self.env.now
        if not self._unsent_bytes:
            self._busy_s += elapsed_s * self._collectives_share
            return
        self._busy_s += elapsed_s
        sent_bytes = elapsed_s * self._bytes_per_s_for_each()
        for chunk in self._unsent_bytes:
            self._unsent_bytes[chunk] -= sent_bytes

    def _set_alarm(self) -> None:
        """Wake up when the smallest chunk will have crossed, unless something changes before then."""
        if self._unsent_bytes:
            fewest_bytes = max(0, min(self._unsent_bytes.values()))
            self._alarm = self.env.timeout(fewest_bytes / self._bytes_per_s_for_each())
            self._alarm.callbacks.append(self._finish_smallest_chunk)

    def _finish_smallest_chunk(self, alarm: Event) -> None:
        if alarm is not self._alarm:
            return
        self._catch_up()
        crossed = min(self._unsent_bytes, key=self._unsent_bytes.__getitem__)
        del self._unsent_bytes[crossed]
        crossed.succeed()
        self._set_alarm()


class Hop(NamedTuple):
    link: SharedLink
    load: float = 1
    """Each byte of KV puts this much on the link: 2, for example, if two GPUs each get a copy."""


class Flow(NamedTuple):
    """A flow is so many bytes of KV, and the hops that they take."""

    hops: list[Hop]
    size_bytes: float

    def part(self, share: float) -> "Flow":
        return Flow(self.hops, self.size_bytes * share)


class Mover:
    def __init__(self, env: Environment, token_bytes: int) -> None:
        self.env = env
        self.chunk_bytes = max(CHUNK_TOKENS * token_bytes, MIN_CHUNK_BYTES)

    def move(self, flows: Iterable[Flow]) -> Event:
        """Start the flows side by side, and return the event that all of them have arrived."""
        return self.env.all_of([self.env.process(self._send(flow)) for flow in flows if flow.size_bytes])

    def _send(self, flow: Flow) -> Steps:
        """A chunk's packets cut through, so it is on all hops at once. The slowest holds back the next."""
        unsent_bytes = flow.size_bytes
        while unsent_bytes > 0:
            size_bytes = min(unsent_bytes, self.chunk_bytes)
            crossings = [link.transmit(size_bytes * load) for link, load in flow.hops]
            yield from crossings
            unsent_bytes -= size_bytes
