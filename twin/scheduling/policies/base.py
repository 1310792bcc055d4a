"""The two interfaces behind which policies sit. A policy reads the ledger, and never changes it."""

from abc import ABC, abstractmethod
from collections.abc import Sequence
from random import Random
from typing import ClassVar

from mypy_extensions import mypyc_attr

from twin.scheduling.ledger import EngineLoad, InstanceLoad, Ledger, NodeLoad
from twin.scheduling.ticket import Ticket
from twin.specs.policy import SchedulerSettings, Switches


@mypyc_attr(native_class=False)
class PolicyError(RuntimeError):
    """A policy has broken its contract. This is a fault in the policy's code, and not in any input."""


class Thresholds:
    def __init__(self, alpha_tokens: float, beta_tokens: float) -> None:
        self.alpha_tokens = alpha_tokens
        """A prefill node's read queue counts as short up to this many tokens."""
        self.beta_tokens = beta_tokens
        """An engine takes new requests until it has more than this many tokens of prompts to compute."""


@mypyc_attr(allow_interpreted_subclasses=True)
class PlacementPolicy(ABC):
    """A placement chooses a request's engines. The scheduler calls its methods in the order below.

    A request for a colocated pool needs only `choose_colocated_engine`.

    The policy itself must leave out engines that are out of service or lack room. The scheduler checks each
    choice, and raises `PolicyError` for one that is not allowed. It asks nothing while a pool has no instance
    in service.

    One object lasts as long as the scheduler, through new plans and edits of the cluster, so it may keep
    state. A simulation must be repeatable, so draw any random number from `self.random`.
    """

    decode_rule: ClassVar[str] = ""
    prefill_rule: ClassVar[str] = ""
    colocated_rule: ClassVar[str] = ""
    """The Scheduler page shows these sentences after the chosen instance or engine of each pool."""

    def __init__(self, ledger: Ledger, seed: int = 0) -> None:
        self.ledger = ledger
        self.random = Random(seed)
        self.prefill = ledger.pool("prefill")
        self.decode = ledger.pool("decode")
        self.colocated = ledger.pool("colocated")

    def follow(self, settings: Switches) -> None:  # noqa: B027 (most policies have no settings)
        """Take the settings of a plan that names this policy. It is also called when the engines change."""

    @abstractmethod
    def choose_decode_instance(self, ticket: Ticket) -> InstanceLoad:
        """Return one of `self.decode.instances_in_service`. The ticket will wait in that instance's queue."""

    @abstractmethod
    def choose_decode_engine(self, instance: InstanceLoad, queue: Sequence[Ticket]) -> EngineLoad | None:
        """Return an engine of the instance that `has_room` for the first ticket in its queue.

        Return None to make the queue wait. The policy is then asked again only when a request leaves this
        instance, so an instance that holds no request must not wait.
        """

    @abstractmethod
    def choose_prefill_engine(self, ticket: Ticket, thresholds: Thresholds) -> EngineLoad | None:
        """Return one of `self.prefill.engines` that is `in_service`.

        Return None to make the prefill queue wait until the next dispatch. A policy may ignore `thresholds`.
        """

    @abstractmethod
    def choose_colocated_engine(self, ticket: Ticket, thresholds: Thresholds) -> EngineLoad | None:
        """Return one of `self.colocated.engines` that is `in_service`.

        Return None to make the queue wait until the next dispatch, which an idle pool must never do.
        """

    def has_room(self, decode_engine: EngineLoad, ticket: Ticket) -> bool:
        if decode_engine.tokens + ticket.reserved_tokens <= self.ledger.decode_capacity_tokens:
            return True
        # Other gateways cannot see this ticket wait, so they would never make room for it.
        return 0 < decode_engine.requests == decode_engine.of_peers.requests


class ReadChoice:
    def __init__(self, decode_tokens: int, reason: str) -> None:
        self.decode_tokens = decode_tokens
        """The decode node reads this many of the cached tokens, and the prefill node reads the rest."""
        self.reason = reason


@mypyc_attr(allow_interpreted_subclasses=True)
class ReadPolicy(ABC):
    """A read policy chooses who reads a request's cached KV, once both of its engines are known.

    The scheduler asks it only while the second path is on, and makes a new one for each plan.
    """

    uses_read_rates: ClassVar[bool] = False
    """If this is true, alpha too is scaled by each prefill node's read rate."""

    def __init__(self, settings: SchedulerSettings, block_tokens: int) -> None:
        self.settings = settings
        self.block_tokens = block_tokens

    @abstractmethod
    def choose(self, hit_tokens: int, prefill: NodeLoad, decode: NodeLoad) -> ReadChoice:
        """Divide a read of `hit_tokens` between the request's prefill node and its decode node."""
