"""Two people's changes to the same policy are merged switch by switch."""

from typing import Any, NamedTuple

from twin.schema import brief
from twin.specs.policy import Policy


class Merged(NamedTuple):
    values: dict[str, Any]
    """These are the preset and every switch. They may not be valid together, though each side's were."""
    clashes: list[str]
    """Both sides changed these, to different values. The values here are mine."""


def merge(base: Policy, mine: Policy, theirs: Policy) -> Merged:
    """Return their policy with every change that I have made to `base`, from which we both started."""
    base_values = base.model_dump()
    their_values = theirs.model_dump()
    clashes = []
    if len({base.preset, mine.preset, theirs.preset}) == 3:
        # Half of each preset would be a policy that nobody chose, so only their tuning comes over to mine.
        base_values = _values_under(mine.preset, base)
        their_values = _values_under(mine.preset, theirs)
        clashes.append("preset")

    values = {}
    for key, my_value in mine.model_dump().items():
        if my_value == base_values[key]:
            values[key] = their_values[key]
            continue
        values[key] = my_value
        if their_values[key] not in (base_values[key], my_value):
            clashes.append(key)
    return Merged(values, clashes)


def _values_under(preset: str, policy: Policy) -> dict[str, Any]:
    """Return the values of that preset, with the switches that the policy has tuned."""
    tuned: dict[str, Any] = brief(policy)
    return Policy(preset=preset).model_dump() | tuned | {"preset": preset}
