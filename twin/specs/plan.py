"""A plan is what the control plane tells whoever places requests."""

from pydantic import NonNegativeInt

from twin.schema import NonNegative, Spec
from twin.specs.policy import Switches


class Plan(Spec):
    number: int = 0
    policy_revision: int = 0
    switches: Switches
    wanted: Switches | None = None
    """These are the policy's own switches, if the engines cannot do all that those ask."""
    connector: bool = False
    """The plan was made for engines that run the DualPath connector."""
    alpha_tokens: NonNegativeInt
    beta_tokens: NonNegativeInt
    colocated_beta_tokens: NonNegativeInt | None = None
    """This is beta for a colocated pool that stands beside a prefill pool."""
    avoid: tuple[str, ...] = ()
    """An instance that runs on one of these nodes is given no new request."""
    drained_instances: tuple[str, ...] = ()
    """These instances are given no new request either, whatever else runs on their nodes."""
    read_bytes_per_s: dict[str, NonNegative] = {}
    """Each node's storage NICs can deliver this. A node that is left out counts at its nominal rate."""
    read_share: dict[str, NonNegative] = {}
    """Each node takes this share of the storage reads, once all nodes have a queue."""
    seed: NonNegativeInt = 0
    """A placement that draws at random starts from this seed, in the first plan that it follows."""
    reasons: tuple[str, ...] = ()
