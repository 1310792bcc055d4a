"""A ticket is a request as the scheduler has it."""

from collections.abc import Hashable, Sequence
from enum import Enum, auto
from typing import NamedTuple, TypeVar

from mypy_extensions import mypyc_attr

from twin.scheduling.engine_map import EngineId
from twin.scheduling.ledger import EngineLoad, InstanceLoad, NodeLoad
from twin.scheduling.priority import Prioritised
from twin.specs.roles import Role


class Stage(Enum):
    """A ticket passes through these stages in order."""

    WAITING_FOR_DECODE = auto()
    """The ticket waits for a decode engine with room for its KV."""
    WAITING_FOR_PREFILL = auto()
    """The ticket has room on a decode engine, and waits for a prefill engine."""
    WAITING_FOR_COLOCATED = auto()
    """In place of those two stages, the ticket waits for a colocated engine."""
    PREFILLING = auto()
    """The ticket is placed. Its cached KV is being read, or the rest of its prompt is being computed."""
    DECODING = auto()
    FINISHED = auto()


class TurnEnds(NamedTuple):
    """These keys of a prompt's prefix tell its conversation from others that begin alike."""

    first_turn: int
    """Every turn of the conversation has this key, at any gateway."""
    this_turn: int
    """The next turn will have this key, and new ones after it."""


@mypyc_attr(allow_interpreted_subclasses=True)
class Ticket(Prioritised):
    """The caller describes the prompt, and the scheduler fills in the rest."""

    __slots__ = (
        "decode_instance",
        "decode_read_tokens",
        "decode_reader",
        "decodes_on",
        "hit_tokens",
        "input_tokens",
        "is_colocated",
        "pinned_to",
        "prefill_read_tokens",
        "prefill_reader",
        "prefills_on",
        "prefix",
        "read_ahead_tokens",
        "read_reason",
        "reserved_tokens",
        "retained_by",
        "reusable_tokens",
        "stage",
        "turn_ends",
    )

    def __init__(
        self,
        input_tokens: int,
        hit_tokens: int,
        prefix: Sequence[Hashable] = (),
        retained_by: EngineId | None = None,
        priority: int = 0,
    ) -> None:
        self.priority = priority
        self.overtaken = 0
        self.input_tokens = input_tokens
        self.hit_tokens = hit_tokens
        """This many tokens at the start of the prompt are expected to be in the store."""
        self.reusable_tokens = hit_tokens
        """This many have been computed before, so an engine may still have them even if no store does."""
        self.prefix = prefix
        """These keys name the prompt's successive parts. Prompts that share a key share all before it."""
        self.turn_ends: TurnEnds | None = None
        """Only a gateway sets these. In a simulation, each conversation has keys of its own."""
        self.pinned_to: EngineId | None = None
        """The ticket waits its turn, and then gets this decode or colocated engine if it is in service."""
        self.retained_by = retained_by
        """This decode engine retains the cached KV. It is cleared if the request must go elsewhere."""

        # The scheduler's decision.
        self.is_colocated = False
        """The ticket waits for a colocated engine, or has one."""
        self.decodes_on: EngineLoad | None = None
        self.prefills_on: EngineLoad | None = None
        """A colocated engine is both of these."""
        self.prefill_read_tokens = 0
        self.decode_read_tokens = 0
        """The nodes of those two engines each read this many of the cached tokens from storage."""
        self.read_reason = ""

        # What the ticket holds in the ledger, so that exactly that is given back.
        self.stage = Stage.WAITING_FOR_DECODE
        self.decode_instance: InstanceLoad | None = None
        self.reserved_tokens = 0
        self.read_ahead_tokens = 0
        self.prefill_reader: NodeLoad | None = None
        self.decode_reader: NodeLoad | None = None

    @property
    def placed_on(self) -> dict[Role, EngineLoad]:
        """These are the engines that the ticket has so far, by their pools."""
        if self.decodes_on is None:
            return {}
        if self.prefills_on is None:
            return {"decode": self.decodes_on}
        if self.is_colocated:
            return {"colocated": self.decodes_on}
        return {"decode": self.decodes_on, "prefill": self.prefills_on}

    @property
    def read_tokens(self) -> dict[Role, int]:
        """Each pool of a placed ticket reads this many of the cached tokens from storage."""
        if self.prefills_on is None:
            return {}
        if self.is_colocated:
            return {"colocated": self.prefill_read_tokens}
        return {"prefill": self.prefill_read_tokens, "decode": self.decode_read_tokens}


def held(engine: EngineLoad | None) -> EngineLoad:
    """Return an engine that a ticket is sure to have at its stage."""
    assert engine is not None
    return engine


TicketT = TypeVar("TicketT", bound=Ticket)
"""A caller may subclass `Ticket` to carry its own state, and gets the same objects back."""
