"""What the control plane tells whoever places requests."""

from pydantic import NonNegativeInt

from twin.schema import NonNegative, Spec
from twin.specs.policy import Switches


class Plan(Spec):
    number: int = 0
    policy_revision: int = 0
    switches: Switches
    wanted: Switches | None = None
    """The policy's switches, if the engines cannot do all that they ask."""
    connector: bool = False
    """True if it was made for engines that run the DualPath connector."""
    alpha_tokens: NonNegativeInt
    beta_tokens: NonNegativeInt
    avoid: tuple[str, ...] = ()
    """Nodes. An instance that runs on one of them is given no new request."""
    read_bytes_per_s: dict[str, NonNegative] = {}
    """What each node's storage NICs can deliver. One that is left out counts at its nominal rate."""
    read_share: dict[str, NonNegative] = {}
    """Each node's share of storage reads once all have a queue."""
    reasons: tuple[str, ...] = ()
