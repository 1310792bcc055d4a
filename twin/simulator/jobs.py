"""A job is a request as one batching engine knows it."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Final

from twin.scheduling.priority import Prioritised
from twin.simulator.blocks import Allocation
from twin.simulator.hardware import SimulatedEngine
from twin.simulator.paths import KvPath

NOTHING_ALLOCATED: Final = Allocation(own_bytes=0)


@dataclass
class JobEvents:
    """The engine tells whoever gave it a job of these three events, once each."""

    admitted: Callable[["Job"], None]
    """The job has its HBM. The caller must bring in any KV that it lacks, and then call `start`."""
    prefilled: Callable[["Job"], None]
    """The engine has computed the prompt, which gives a token. A job that starts computed skips this."""
    finished: Callable[["Job"], None]
    """The job has its last token. It holds its HBM until the caller calls `release`."""


class Job(Prioritised):
    __slots__ = (
        "allocation",
        "attention_s",
        "caching",
        "computed_tokens",
        "engine",
        "events",
        "hbm_hit_tokens",
        "input_tokens",
        "is_prefilled",
        "joined_step",
        "last_step",
        "path",
        "preemptions",
        "started",
        "tokens_left",
    )

    def __init__(
        self, path: KvPath, engine: SimulatedEngine, events: JobEvents, tokens_left: int, caching: bool
    ) -> None:
        self.priority = path.request.priority
        self.overtaken = 0
        self.path = path
        self.engine = engine
        self.events = events
        self.caching = caching
        """The job looks in the engine's prefix cache, and leaves its KV there."""
        self.input_tokens = path.request.input_tokens
        """After a preemption, these include the answer so far."""
        self.tokens_left = tokens_left
        """The answer ends after this many more tokens. No decision of the engine may depend on that."""
        self.preemptions = 0

        # While the job is admitted.
        self.allocation = NOTHING_ALLOCATED
        self.hbm_hit_tokens = 0
        self.computed_tokens = 0
        self.started = False
        self.is_prefilled = False

        # While the job decodes.
        self.joined_step = 0
        self.last_step = 0
        self.attention_s = 0.0
        """The job adds this much attention time to each step of its engine."""
