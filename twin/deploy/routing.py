"""Requests reach the engines through Twinpath's gateway, which places them as the simulation does."""

from collections.abc import Iterator

from twin.deploy.shell import Command
from twin.specs.scenario import Scenario
from twin.specs.workload import CLASS_HEADER
from twin.units import listed

CLASS_KEYS_VARIABLE = "TWINPATH_CLASS_KEYS"


def gateway_command(name: str) -> Command:
    return Command(("twinpath-agent", "gateway", "--cluster", name), [])


def routing_remarks(scenario: Scenario) -> Iterator[str]:
    """Yield what the user must know to have requests routed as they were simulated."""
    if scenario.cluster.colocated and scenario.cluster.prefill:
        yield (
            f"It sends a request with {scenario.policy.disaggregate_tokens:,} uncached tokens or more to "
            "prefill and decode, and any other to the colocated pool."
        )
    if classes := scenario.workload.classes:
        names = listed([f"`{each.name}`" for each in classes])
        keys = ",".join(f"{each.name}=KEY" for each in classes)
        yield (
            f"The manifest declares the scenario's classes: {names}. A client names its class in the header "
            f"`{CLASS_HEADER}`, or has an API key of its class from `{CLASS_KEYS_VARIABLE}={keys}`. The "
            "gateway orders its own queue by class, and replaces a request's `priority` with its class's."
        )
