"""Real engines can do only part of what a policy may ask. This module says which part, and why."""

from collections.abc import Iterable, Iterator
from typing import Literal, NamedTuple, Self

from twin.specs.policy import Switches
from twin.specs.topology import InstanceSpec

NEEDS_CONNECTOR = "it needs vLLM engines with the DualPath connector (docs/connector.md)"


class Outages(NamedTuple):
    """A gateway has found these things not to work while it runs. Each field says why, or is None."""

    decode_reads: str | None = None
    read_ends: str | None = None


NO_OUTAGES = Outages()


class PermittedSwitches(NamedTuple):
    switches: Switches
    reasons: list[str]
    """There is one reason for each switch that is not as the policy asks, and it says what is needed."""


class _Override(NamedTuple):
    """The engines force a switch to this value."""

    switch: str
    value: object
    why: str

    def __str__(self) -> str:
        state = "off" if self.value in (False, None, "none") else self.value
        return f"{self.switch} is {state}: {self.why}"


class Capabilities(NamedTuple):
    engine: Literal["vllm", "sglang"] | None = None
    """When no engine is named, as in a twin, everything is possible."""
    connector: bool = False
    p2p: bool = False
    """Every instance has opted in to vLLM's experimental p2p tier."""
    lacks_p2p_hosts: str | None = None
    """This decode instance has ranks on several nodes, and does not say where each rank listens."""

    @classmethod
    def of(cls, instances: Iterable[InstanceSpec]) -> Self:
        every = list(instances)
        if not every:
            return cls()
        engine = every[0].engine
        spanning = [each for each in every if each.role == "decode" and each.dp > 1 and len(each.nodes) > 1]
        return cls(
            engine=engine,
            connector=all(each.connector for each in every),
            p2p=engine == "vllm" and all(each.experimental_p2p_port for each in every),
            lacks_p2p_hosts=next((each.name for each in spanning if not each.experimental_p2p_hosts), None),
        )

    def permit(self, switches: Switches, outages: Outages = NO_OUTAGES) -> PermittedSwitches:
        """Return the switches that are left of those asked for, and why the others are not."""
        if self.engine is None:
            return PermittedSwitches(switches, [])
        overrides = self._overrides(switches, outages)
        changes = [each for each in overrides if getattr(switches, each.switch) != each.value]
        permitted = switches.model_copy(update={each.switch: each.value for each in changes})
        return PermittedSwitches(permitted, [str(each) for each in changes])

    def _overrides(self, switches: Switches, outages: Outages) -> Iterator[_Override]:
        if no_second_path := self._why_no_second_path(outages):
            yield _Override("second_path", False, no_second_path)
        if not self.connector:
            yield _Override("split_reads", False, NEEDS_CONNECTOR)
            yield _Override("keep_in", "none", NEEDS_CONNECTOR)
        elif switches.keep_in == "hbm+dram":
            yield _Override("keep_in", "dram", "the connector retains KV in decode's DRAM buffer, not in HBM")
        elif switches.keep_in == "hbm":
            yield _Override("keep_in", "none", "the connector cannot retain KV in HBM; set keep_in to dram")
        if no_read_ends := self._why_no_read_ends(outages):
            yield _Override("read_ahead_s", None, no_read_ends)

    def _why_no_second_path(self, outages: Outages) -> str | None:
        if self.engine == "sglang":
            return "SGLang has no path from decode to prefill, so only placement applies"
        if not (self.connector or self.p2p):
            return NEEDS_CONNECTOR
        if self.p2p and self.lacks_p2p_hosts:
            return (
                f"{self.lacks_p2p_hosts} spans nodes, so it needs experimental_p2p_hosts, one for each rank"
            )
        if outages.decode_reads:
            return f"it does not deliver: {outages.decode_reads}"
        return None

    def _why_no_read_ends(self, outages: Outages) -> str | None:
        """Without the ends of reads, a read counts as pending until its prefill ends."""
        if not self.connector:
            return f"only a connector says when a read ends, so {NEEDS_CONNECTOR}"
        if outages.read_ends:
            return f"the gateway cannot learn when reads end: {outages.read_ends}"
        return None
