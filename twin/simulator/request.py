"""An agent and its request inside the fast simulator.

Each later stage wraps the request in a small object of its own: `KvPath`, `PrefillJob` and `DecodeJob`.
"""

from collections.abc import Hashable, Sequence

from twin.scheduling.ticket import Ticket
from twin.simulator.results.record import RequestTimes
from twin.workloads.trajectory import Trajectory


class Agent:
    """An agent plays one trajectory, a turn at a time."""

    __slots__ = (
        "block_tokens",
        "history_since_s",
        "key",
        "request",
        "retries",
        "sent_s",
        "stored_s",
        "think_s",
        "turn",
        "turns",
    )

    def __init__(self, key: int, trajectory: Trajectory, start_s: float) -> None:
        self.key = key
        """Where a trace has no block ids, this is also the cache key of the agent's history."""
        self.block_tokens = trajectory.block_tokens
        self.turns = iter(trajectory.turns)
        self.turn = next(self.turns)
        """This turn is under way, or comes next."""
        self.sent_s = start_s
        """The agent sent that turn, or will send it, at this time."""
        self.request: Request | None = None
        self.retries = 0
        self.think_s = 0.0
        """The agent has waited this long between its turns so far."""
        self.stored_s = 0.0
        """The KV of its last turn reached storage at this time."""
        self.history_since_s: float | None = None
        """The store has held the start of its history since this time. A later flush loses it all."""

    def dismiss(self) -> None:
        """Make the present turn the agent's last."""
        self.turns = iter(())


class Request(Ticket):
    """A request is one attempt at an agent's present turn."""

    __slots__ = ("agent", "lost", "output_tokens", "pinned_bytes", "times")

    def __init__(self, agent: Agent, hit_tokens: int) -> None:
        turn = agent.turn
        prefix: Sequence[Hashable] = turn.blocks if agent.block_tokens else (agent.key,)
        super().__init__(turn.input_tokens, hit_tokens, prefix)
        self.agent = agent
        self.output_tokens = turn.output_tokens
        self.times = RequestTimes(arrived_s=agent.sent_s)
        self.pinned_bytes = 0
        """The last turn left this much KV in decode's HBM, and this request now holds it."""
        self.lost = False
        """A fault has cut the request off. No engine knows, so it runs on, but leaves no record."""
