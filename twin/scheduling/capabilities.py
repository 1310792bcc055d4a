"""What real engines can do of what a policy asks."""

from collections.abc import Iterable
from typing import Literal, NamedTuple, Self

from twin.specs.policy import Switches
from twin.specs.topology import InstanceSpec

NEEDS_CONNECTOR = "it needs vLLM engines with the DualPath connector (docs/connector.md)"


class Outages(NamedTuple):
    """What a gateway has found not to work while it runs. Each field says why, or is None."""

    decode_reads: str | None = None
    read_ends: str | None = None


NO_OUTAGES = Outages()


class Permitted(NamedTuple):
    switches: Switches
    reasons: list[str]
    """One for each switch that is not as the policy asks, with what it would take."""


class _Limit(NamedTuple):
    switch: str
    value: object
    why: str


class Capabilities(NamedTuple):
    engine: Literal["vllm", "sglang"] | None = None
    """With no engine named, as in a twin, everything is possible."""
    connector: bool = False
    p2p: bool = False
    """True if every instance has opted in to vLLM's experimental p2p tier."""
    lacks_p2p_hosts: str | None = None
    """A decode instance whose ranks are on several nodes, and which does not say where each listens."""

    @classmethod
    def of(cls, instances: Iterable[InstanceSpec]) -> Self:
        every = list(instances)
        if not every:
            return cls()
        engine = every[0].engine
        spanning = (each for each in every if each.role == "decode" and each.dp > 1 and len(each.nodes) > 1)
        return cls(
            engine=engine,
            connector=all(each.connector for each in every),
            p2p=engine == "vllm" and all(each.experimental_p2p_port for each in every),
            lacks_p2p_hosts=next((each.name for each in spanning if not each.experimental_p2p_hosts), None),
        )

    def permit(self, switches: Switches, outages: Outages = NO_OUTAGES) -> Permitted:
        """Return the switches that are left of those asked for, and why the others are not."""
        if self.engine is None:
            return Permitted(switches, [])
        limits = [
            each for each in self._limits(switches, outages) if getattr(switches, each.switch) != each.value
        ]
        left = switches.model_copy(update={each.switch: each.value for each in limits})
        reasons = []
        for switch, value, why in limits:
            state = "off" if value in (False, None, "none") else value
            reasons.append(f"{switch} is {state}: {why}")
        return Permitted(left, reasons)

    def _limits(self, switches: Switches, outages: Outages) -> Iterable[_Limit]:
        if no_second_path := self._why_no_second_path(outages):
            yield _Limit("second_path", False, no_second_path)
        if not self.connector:
            yield _Limit("split_reads", False, NEEDS_CONNECTOR)
            yield _Limit("keep_in", "none", NEEDS_CONNECTOR)
        elif switches.keep_in == "hbm+dram":
            yield _Limit("keep_in", "dram", "the connector retains KV in decode's DRAM buffer, not in HBM")
        elif switches.keep_in == "hbm":
            yield _Limit("keep_in", "none", "the connector cannot retain KV in HBM; set keep_in to dram")
        if no_read_ends := self._why_no_read_ends(outages):
            yield _Limit("read_ahead_s", None, no_read_ends)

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
