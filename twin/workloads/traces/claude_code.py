"""Claude Code runs as kv-cache-tester publishes them. Each sub-agent becomes a trajectory of its own."""

from collections.abc import Iterable, Iterator
from zlib import crc32

from twin.io.records import Record
from twin.workloads.traces.blocks import chained_blocks
from twin.workloads.trajectory import Trajectory, Turn

KEYS = ("requests",)


def read(records: Iterable[Record], notes: list[str]) -> Iterator[Trajectory]:
    for run in records:
        scope = 0 if run.text("hash_id_scope", "local") == "global" else crc32(run.where.encode())
        agents = [run]
        for agent in agents:
            turns = []
            for number, item in enumerate(agent.items("requests"), 1):
                request = Record.from_json(f"{agent.where}, request {number}", item)
                if request.text("type", "") == "subagent":
                    agents.append(request)
                    continue
                blocks = chained_blocks(request, scope) if request.has("hash_ids") else ()
                turns.append(
                    Turn(
                        request.count("in"), request.count("out"), 0, request.number("think_time", 0), blocks
                    )
                )
            if turns:
                yield Trajectory(turns, block_tokens=run.count("block_size", 64))
