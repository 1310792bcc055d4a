"""A sequence is a request as one batching engine knows it."""

from collections.abc import Callable, Hashable

from twin.scheduling.priority import Prioritised
from twin.simulator.reference.hardware import ReferenceEngine
from twin.simulator.reference.request import ReferenceRequest


class EngineSequence(Prioritised):
    def __init__(
        self,
        request: ReferenceRequest,
        engine: ReferenceEngine,
        uses_cache: bool,
        output_tokens: int,
        generated_tokens: float = 0,
    ) -> None:
        """The sequence ends when its answer has `output_tokens`, of which it brings `generated_tokens`."""
        self.request = request
        self.engine = engine
        self.uses_cache = uses_cache
        """The sequence looks in the engine's prefix cache, and leaves its KV there."""
        self.output_tokens = output_tokens
        self.generated_tokens = generated_tokens
        """With MTP each step adds its mean yield, so this count is fractional."""
        self.priority = request.priority
        self.overtaken = 0

        self.input_tokens = request.input_tokens
        """These tokens need KV before the sequence can decode. A preemption adds the answer so far."""
        self.computed_tokens = 0
        self.started = False
        self.preempted_s: float | None = None
        """The sequence was last preempted at this time."""

        self.hbm_hit_tokens = 0
        """The engine had this many of the tokens in HBM when it admitted the sequence."""
        self.room_tokens = 0
        """The sequence holds HBM for this many tokens."""
        self.shared_blocks: list[Hashable] = []
        """Other sequences may hold these blocks too. They are the start of its room."""

        self.admitted = request.env.event()
        """The sequence has its HBM. Its owner brings in any KV that is elsewhere, and then starts it."""
        self.prefilled = request.env.event()
        self.finished = request.env.event()
        """The sequence has left the batch. It holds its HBM until its owner releases it."""
        self.on_growth: Callable[[float], None] = lambda tokens: None
        """After each step that lengthens the answer, this is told the length of prompt and answer."""

    @property
    def is_decoding(self) -> bool:
        return self.computed_tokens >= self.input_tokens

    @property
    def context_tokens(self) -> float:
        return self.request.input_tokens + self.generated_tokens
