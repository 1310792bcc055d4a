"""What the control plane tells whoever places requests."""

from pydantic import NonNegativeInt

from twin.specs.base import Spec
from twin.specs.policy import Switches


class Plan(Spec):
    number: int = 0
    policy_revision: int = 0
    switches: Switches
    alpha_tokens: NonNegativeInt
    beta_tokens: NonNegativeInt
    avoid: tuple[str, ...] = ()
    """Nodes. An instance that runs on one of them is given no new request."""
    reasons: tuple[str, ...] = ()
