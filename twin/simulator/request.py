"""An agent and its request inside the fast simulator.

Each later stage wraps the request in a small object of its own: `KvPath`, `PrefillJob` and `Job`.
"""

from collections.abc import Callable, Hashable, Sequence
from dataclasses import dataclass, field
from math import inf
from typing import Protocol

from twin.scheduling.ticket import Ticket
from twin.simulator.results.record import RequestTimes, RunCounts
from twin.specs.workload import Workload
from twin.workloads.trajectory import Trajectory


@dataclass(eq=False)
class AgentClass:
    """The agents of one workload class have these in common. A workload with no classes has one of these."""

    index: int = 0
    priority: int = 0
    max_think_s: float = inf
    is_one_of_several: bool = False
    counts: RunCounts = field(default_factory=RunCounts)


def agent_classes(workload: Workload) -> list[AgentClass]:
    priorities = [each.priority for each in workload.classes] or [0]
    return [
        AgentClass(
            index,
            priority,
            max_think_s=inf if part.max_think_s is None else part.max_think_s,
            is_one_of_several=len(priorities) > 1,
        )
        for index, (part, priority) in enumerate(zip(workload.parts, priorities, strict=True))
    ]


class HistoryCache(Protocol):
    def cut(self, key: Hashable, tokens: int) -> None: ...


class Agent:
    """An agent plays one trajectory, a turn at a time."""

    __slots__ = (
        "agent_class",
        "block_tokens",
        "caches",
        "earlier_history",
        "history_since_s",
        "history_tokens",
        "key",
        "park",
        "request",
        "retries",
        "sent_s",
        "stored_s",
        "think_s",
        "turn",
        "turns",
    )

    def __init__(self, key: int, trajectory: Trajectory, start_s: float, agent_class: AgentClass) -> None:
        self.agent_class = agent_class
        self.key = key
        """Where a trace has no block ids, this is also the cache key of the agent's history."""
        self.block_tokens = trajectory.block_tokens
        self.earlier_history = trajectory.earlier_history
        self.park: Callable[[Agent, float], None] | None = None
        """A paced agent does not send a turn itself. It tells this when the turn will be ready."""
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
        """The start of its history was computed at this time. A later flush loses it all."""
        self.history_tokens = 0
        """Its last prompt and answer had this many tokens."""
        self.caches: set[HistoryCache] = set()
        """These caches have been given its history."""

    def dismiss(self) -> None:
        """Make the present turn the agent's last."""
        self.turns = iter(())


class Request(Ticket):
    """A request is one attempt at an agent's present turn."""

    __slots__ = (
        "agent",
        "lost",
        "output_tokens",
        "own_tokens",
        "pinned_bytes",
        "preemptions",
        "stored_tokens",
        "times",
    )

    def __init__(self, agent: Agent) -> None:
        """`hit_tokens` is at first the store's hit. The request's engine makes it the best of all tiers."""
        turn = agent.turn
        super().__init__(turn.input_tokens, 0, _prefix_of(agent), priority=agent.agent_class.priority)
        self.agent = agent
        self.output_tokens = turn.output_tokens
        self.times = RequestTimes(agent.sent_s)
        self.stored_tokens = 0
        """The store holds this many tokens at the start of the prompt."""
        self.own_tokens = 0
        """The request itself had computed this many tokens when it was last preempted."""
        self.preemptions = 0
        self.pinned_bytes = 0
        """The last turn left this much KV in decode's HBM, and this request now holds it."""
        self.lost = False
        """A fault has cut the request off. No engine knows, so it runs on, but leaves no record."""

    @property
    def most_hit_tokens(self) -> int:
        """No cache can supply more tokens than this. Block ids say for themselves what matches."""
        if self.agent.block_tokens:
            return self.input_tokens
        return self.own_tokens or self.reusable_tokens

    @property
    def has_earlier_prefix(self) -> bool:
        """The trace says that a first turn hits, so its prefix comes from another trajectory or run."""
        agent = self.agent
        return agent.history_since_s is None and not agent.block_tokens and self.reusable_tokens > 0

    @property
    def full_blocks(self) -> Sequence[Hashable]:
        """These are the ids of the prompt's blocks, less a last one that is not full."""
        return self.prefix[: self.input_tokens // self.agent.block_tokens]

    def again(self) -> "Request":
        """Return a new attempt at the same turn, with the same hit in the store."""
        request = Request(self.agent)
        request.reusable_tokens = self.reusable_tokens
        request.stored_tokens = self.stored_tokens
        request.hit_tokens = self.stored_tokens
        return request


def _prefix_of(agent: Agent) -> Sequence[Hashable]:
    if not agent.block_tokens:
        return (agent.key,)
    agent_class = agent.agent_class
    if agent_class.is_one_of_several:  # Each trace numbers its blocks in its own way.
        return [(agent_class.index, block) for block in agent.turn.blocks]
    return agent.turn.blocks
