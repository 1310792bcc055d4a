"""An agent, and one of its requests on the way through the cluster."""

from collections.abc import Hashable, Sequence
from dataclasses import dataclass, field
from math import isnan

from simpy import Environment, Event

from twin.scheduling.ticket import Ticket
from twin.simulator.reference.links import Steps
from twin.simulator.reference.timeline import RequestTimeline, SliceArgs, Track
from twin.simulator.results.record import LocalHits, RequestTimes, RunCounts
from twin.workloads.trajectory import CachedHistory, Turn


@dataclass(eq=False)
class ReferenceClass:
    """The agents of one workload class have these in common."""

    index: int
    priority: int
    counts: RunCounts = field(default_factory=RunCounts)


@dataclass(eq=False)
class ReferenceAgent:
    number: int
    workload_class: ReferenceClass
    block_tokens: int
    """Each of the agent's block hashes stands for this many tokens. It is 0 if the trace has no hashes."""
    written: Event
    """This event fires once every block that the agent has filled so far is in the store."""
    earlier_history: CachedHistory | None = None
    completed_turns: int = 0
    think_s: float = 0


class ReferenceRequest(Ticket):
    def __init__(
        self, env: Environment, agent: ReferenceAgent, turn: Turn, timeline: RequestTimeline | None
    ) -> None:
        prefix: Sequence[Hashable] = (agent.number,)
        if agent.block_tokens:  # Each class's trace numbers its blocks in its own way.
            prefix = [(agent.workload_class.index, block) for block in turn.blocks]
        super().__init__(turn.input_tokens, turn.hit_tokens, prefix, priority=agent.workload_class.priority)
        self.env = env
        self.agent = agent
        self.timeline = timeline
        self.output_tokens = turn.output_tokens
        self.total_tokens = turn.input_tokens + turn.output_tokens
        self.placed = env.event()
        self.pinned_bytes = 0
        """The request holds this much of decode's HBM from the start, if its prefix was retained there."""
        self.written_blocks = 0
        """This many blocks beyond the request's hit are in the store, or on their way to it."""
        self.local_hits = LocalHits()
        self.preemptions = 0
        self.times = RequestTimes(arrived_s=env.now)

    @property
    def has_earlier_prefix(self) -> bool:
        """The trace says that a first turn hits, so its prefix comes from another trajectory or run."""
        return not self.agent.block_tokens and not self.agent.completed_turns and self.reusable_tokens > 0

    def settle_hit(self, local_hits: LocalHits) -> None:
        """Take the nearer tiers' hits. Until now the hit was the store's, which supplies what they lack."""
        self.local_hits = local_hits
        self.hit_tokens = max(self.hit_tokens, sum(local_hits))

    def begin_prefill(self) -> None:
        """Note that a pass has taken a chunk of the prompt."""
        if isnan(self.times.prefill_started_s):
            self.times.prefill_started_s = self.env.now
            self.show(Track.WAIT, "prefill queue", self.times.read_done_s)

    def wait(self, event: Event, track: Track, name: str, args: SliceArgs | None = None) -> Steps:
        """Wait for an event, and show the wait on the timeline."""
        started_s = self.env.now
        yield event
        self.show(track, name, started_s, args)

    def show(self, track: Track, name: str, started_s: float, args: SliceArgs | None = None) -> None:
        """Show on the timeline something that has just ended."""
        if self.timeline:
            self.timeline.add(track, name, started_s, self.env.now, args)

    def show_summary(self) -> None:
        """Show the request, which has just ended, as one slice that has its engines and its token counts."""
        if not self.timeline:
            return
        engines = {f"{role}_engine": str(engine.mapped) for role, engine in self.placed_on.items()}
        tokens = {
            "input_tokens": self.input_tokens,
            "hit_tokens": self.hit_tokens,
            "output_tokens": self.output_tokens,
        }
        self.show(Track.REQUEST, "request", self.times.arrived_s, {**engines, **tokens})
