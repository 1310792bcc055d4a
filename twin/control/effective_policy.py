"""The effective policy: what a live cluster really does, which is what its twin must simulate."""

from typing import NamedTuple

from twin.scheduling.capabilities import NO_OUTAGES, Capabilities, Outages
from twin.specs.policy import Policy, Switches


class EffectivePolicy(NamedTuple):
    policy: Policy
    assumptions: list[str]


def unsteered(stored: Policy) -> EffectivePolicy:
    """Return the policy of a cluster whose requests no gateway of ours places."""
    return EffectivePolicy(
        stored.with_preset("stock"),
        [f"No gateway steers these requests, so the policy is stock, whatever is stored ({stored.preset})."],
    )


def permitted(stored: Policy, abilities: Capabilities, outages: Outages = NO_OUTAGES) -> EffectivePolicy:
    """Return what a follower makes of the stored policy on those engines."""
    switches, reasons = abilities.permit(stored.switches(), outages)
    return _followed(stored, switches, abilities, reasons)


def as_planned(stored: Policy, switches: Switches, abilities: Capabilities) -> EffectivePolicy:
    """Return the policy of a past time, when the plan in force had those switches."""
    reasons = [
        f"{name} was {value or 'off'} in the plan of that time"
        for name, value in switches
        if value != getattr(stored, name)
    ]
    return _followed(stored, switches, abilities, reasons)


def _followed(
    stored: Policy, switches: Switches, abilities: Capabilities, reasons: list[str]
) -> EffectivePolicy:
    """A real engine also loads KV and packs its passes in its own way, whatever a plan says."""
    if abilities.engine:
        loading = "layerwise" if abilities.connector else "background"
        if switches.loading != loading:
            how = "with" if abilities.connector else "without"
            reasons = [*reasons, f"loading is {loading}, as engines load KV {how} the DualPath connector"]
        if switches.quota_s is not None:
            reasons = [*reasons, "quota_s is off: no real engine limits a pass by its attention time"]
        switches = switches.model_copy(update={"loading": loading, "quota_s": None})
    summary = f"The policy is {stored.preset}{', as far as the engines follow it' if reasons else ''}."
    return EffectivePolicy(
        stored.model_copy(update=dict(switches)), [summary, *(f"{each}." for each in reasons)]
    )
