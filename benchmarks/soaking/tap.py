"""A load balancer in front of the web processes, which notes what the agents send and what is acknowledged.

It passes bytes on unchanged, so a paused web process is as silent to an agent as it would be without the tap.
"""

import asyncio
import time
from collections.abc import AsyncIterator
from contextlib import suppress
from itertools import cycle, islice
from typing import Any

import orjson
from websockets.frames import Frame, Opcode
from websockets.protocol import Protocol, Side, State

from benchmarks.soaking.record import PlanSighting, Record, SampleId, SentSample
from twin.specs.sample import Sample

CHUNK_BYTES = 2**16
END_OF_HEADERS = b"\r\n\r\n"
Json = dict[str, Any]


class Tap:
    def __init__(self, web_ports: list[int], record: Record) -> None:
        self.is_holding = False
        """Once this is set, nothing more passes from the agents, so that history comes to rest."""
        self._web_ports = web_ports
        self._next_ports = cycle(web_ports)
        self._record = record

    async def serve(self, port: int) -> None:
        async with asyncio.TaskGroup() as relays:

            def on_connection(reader: asyncio.StreamReader, writer: asyncio.StreamWriter) -> None:
                relays.create_task(self._relay(reader, writer))

            server = await asyncio.start_server(on_connection, "127.0.0.1", port)
            try:
                await asyncio.Event().wait()
            finally:
                server.close()

    async def _relay(self, from_agent: asyncio.StreamReader, to_agent: asyncio.StreamWriter) -> None:
        writers = [to_agent]
        try:
            from_web, to_web = await self._connect_to_a_web_process()
            writers.append(to_web)
            notes = SocketNotes(self._record)
            await asyncio.gather(
                self._pass_up(from_agent, to_web, notes), _pass_down(from_web, to_agent, notes)
            )
        except ConnectionError:
            pass
        finally:
            for writer in writers:
                writer.close()

    async def _connect_to_a_web_process(self) -> tuple[asyncio.StreamReader, asyncio.StreamWriter]:
        for port in islice(self._next_ports, len(self._web_ports)):
            with suppress(ConnectionError):
                return await asyncio.open_connection("127.0.0.1", port)
        raise ConnectionRefusedError

    async def _pass_up(
        self, reader: asyncio.StreamReader, writer: asyncio.StreamWriter, notes: "SocketNotes"
    ) -> None:
        async for data, messages in _chunks(reader, Side.SERVER):
            if not self.is_holding:
                for message in messages:
                    notes.from_agent(message)
                writer.write(data)
        writer.close()


async def _pass_down(
    reader: asyncio.StreamReader, writer: asyncio.StreamWriter, notes: "SocketNotes"
) -> None:
    async for data, messages in _chunks(reader, Side.CLIENT):
        for message in messages:
            notes.to_agent(message)
        writer.write(data)
    writer.close()


async def _chunks(reader: asyncio.StreamReader, receiver: Side) -> AsyncIterator[tuple[bytes, list[Json]]]:
    """Yield one direction's bytes until it ends, each piece with the messages that it completes."""
    parser = Protocol(receiver, state=State.OPEN, max_size=None)
    with suppress(ConnectionError, asyncio.IncompleteReadError):
        yield await reader.readuntil(END_OF_HEADERS), []
        while data := await reader.read(CHUNK_BYTES):
            parser.receive_data(data)
            parser.data_to_send()  # The parser would answer pings, which is for the real receiver to do.
            frames = [event for event in parser.events_received() if isinstance(event, Frame)]
            yield data, [orjson.loads(frame.data) for frame in frames if frame.opcode is Opcode.TEXT]


class SocketNotes:
    """One socket's notes rely on an agent's sending one batch at a time, so an answer is about the last."""

    def __init__(self, record: Record) -> None:
        self._record = record
        self._source = ""
        self._batch: list[SentSample] = []

    def from_agent(self, message: Json) -> None:
        if message["type"] == "hello":
            self._source = message["source"]
        elif message["type"] == "samples":
            self._batch = [self._note(Sample.model_validate(sample)) for sample in message["samples"]]

    def to_agent(self, message: Json) -> None:
        if message["type"] == "stored":
            for sample in self._batch:
                sample.is_acknowledged = True
        elif message["type"] == "plan":
            sighting = PlanSighting(message["plan"]["number"], time.time())
            self._record.plans["the gateway's socket"].append(sighting)

    def _note(self, sample: Sample) -> SentSample:
        sample_id = SampleId(self._source, sample.boot_id, sample.sequence)
        sent = self._record.samples.setdefault(sample_id, SentSample(sample.taken_at, _amounts_in(sample)))
        sent.sends += 1
        return sent


def _amounts_in(sample: Sample) -> dict[str, float]:
    """A count alone would miss one sample lost and another doubled. The rates tell samples apart."""
    amounts = {f"asked_bytes_per_s.{role}": rate for role, rate in sample.asked_bytes_per_s.items()}
    for node in sample.nodes:
        amounts[f"nodes_reporting.{node.role}"] = 1
        amounts[f"read_bytes_per_s.{node.role}"] = sum(nic.rx_bytes_per_s or 0 for nic in node.nics)
    return amounts
