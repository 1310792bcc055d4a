"""The effective policy is what a live cluster really does, and so what its twin must simulate."""

from typing import NamedTuple

from twin.scheduling.capabilities import NO_OUTAGES, Capabilities, Outages
from twin.specs.policy import SCORE_WEIGHTS, Policy, Switches

STOCK_OPTIONS = (
    "placement",
    "disaggregate_tokens",
    "batch_tokens",
    "batch_sequences",
    "peer_cache",
    "cache_windows",
    *SCORE_WEIGHTS,
)
"""Stock engines and routers have these as options, so a `stock` policy can describe a fleet by them."""


class EffectivePolicy(NamedTuple):
    policy: Policy
    assumptions: list[str]
    """These sentences say how the policy differs from the stored one, and why."""


def unsteered(stored: Policy) -> EffectivePolicy:
    """Return the policy of a cluster whose requests no gateway of ours places."""
    stock = stored.with_preset("stock")
    summary = "No gateway steers the live cluster's requests, so there the policy is stock"
    if stored.preset != "stock":
        return EffectivePolicy(stock, [f"{summary}, whatever is stored ({stored.preset})."])
    stated = {
        name: getattr(stored, name) for name in STOCK_OPTIONS if getattr(stored, name) != getattr(stock, name)
    }
    assumptions = [f"{summary}."]
    assumptions += [
        f"Its engines and its router have {name} {value}, as stored." for name, value in stated.items()
    ]
    return EffectivePolicy(stock.model_copy(update=stated), assumptions)


def permitted(stored: Policy, capabilities: Capabilities, outages: Outages = NO_OUTAGES) -> EffectivePolicy:
    """Return what a follower makes of the stored policy on those engines."""
    switches, reasons = capabilities.permit(stored.switches(), outages)
    return _as_followed(stored, switches, capabilities, reasons)


def as_planned(stored: Policy, switches: Switches, capabilities: Capabilities) -> EffectivePolicy:
    """Return the policy of a past time, when the plan in force had those switches."""
    reasons = [
        f"{name} was {value or 'off'} in the plan of that time"
        for name, value in switches
        if value != getattr(stored, name)
    ]
    return _as_followed(stored, switches, capabilities, reasons)


def _as_followed(
    stored: Policy, switches: Switches, capabilities: Capabilities, reasons: list[str]
) -> EffectivePolicy:
    if capabilities.engine:
        switches, engine_reasons = _on_real_engines(switches, capabilities.connector)
        reasons = reasons + engine_reasons
    if reasons:
        summary = f"The live cluster's policy is {stored.preset}, as far as the engines follow it."
    else:
        summary = f"The live cluster's policy is {stored.preset}."
    assumptions = [summary] + [f"{reason}." for reason in reasons]
    return EffectivePolicy(stored.model_copy(update=dict(switches)), assumptions)


def _on_real_engines(switches: Switches, has_connector: bool) -> tuple[Switches, list[str]]:
    """Return the switches, and why they changed. A real engine loads KV and packs passes in its own way."""
    loading = "layerwise" if has_connector else "background"
    reasons = []
    if switches.loading != loading:
        with_or_without = "with" if has_connector else "without"
        reasons.append(f"loading is {loading}, as engines load KV {with_or_without} the DualPath connector")
    if switches.quota_s is not None:
        reasons.append("quota_s is off: no real engine limits a pass by its attention time")
    return switches.model_copy(update={"loading": loading, "quota_s": None}), reasons
