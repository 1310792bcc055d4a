"""Claude Code runs as kv-cache-tester publishes them. Each sub-agent becomes a trajectory of its own."""

from collections import deque
from collections.abc import Iterable, Iterator
from zlib import crc32

from twin.io.records import Record
from twin.workloads.trace_format import SHARED_SCOPE, TraceFormat, chained_blocks
from twin.workloads.trajectory import Trajectory, Turn

DEFAULT_BLOCK_TOKENS = 64


def read(records: Iterable[Record], notes: list[str]) -> Iterator[Trajectory]:
    for run in records:
        yield from _read_run(run)


def _read_run(run: Record) -> Iterator[Trajectory]:
    """Yield the main agent's trajectory, and then those of its sub-agents."""
    scope = _block_scope(run)
    unread_agents = deque([run])
    while unread_agents:
        agent = unread_agents.popleft()
        turns = []
        for number, item in enumerate(agent.items("requests"), 1):
            request = Record.from_json(f"{agent.where}, request {number}", item)
            if request.text("type", default="") == "subagent":
                unread_agents.append(request)
            else:
                turns.append(_read_turn(request, scope))
        if turns:
            yield Trajectory(turns, block_tokens=run.count("block_size", default=DEFAULT_BLOCK_TOKENS))


def _block_scope(run: Record) -> int:
    """Return a scope of the run's own, unless the run says that its block ids hold across runs."""
    if run.text("hash_id_scope", default="local") == "global":
        return SHARED_SCOPE
    return crc32(run.where.encode())


def _read_turn(request: Record, scope: int) -> Turn:
    blocks = chained_blocks(request, scope) if request.has("hash_ids") else ()
    return Turn(
        input_tokens=request.count("in"),
        output_tokens=request.count("out"),
        think_s=request.number("think_time", default=0),
        blocks=blocks,
    )


FORMAT = TraceFormat("claude_code", ("requests",), read)
