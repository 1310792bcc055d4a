"""What the control plane tells whoever places requests."""

from twin.specs.base import NonNegative, Spec
from twin.specs.policy import Switches


class Plan(Spec):
    number: int = 0
    policy_revision: int = 0
    switches: Switches
    alpha_tokens: NonNegative
    beta_tokens: NonNegative
    reasons: tuple[str, ...] = ()
