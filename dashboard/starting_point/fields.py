"""The fields that each stand for a key of the scenario. To add one, list it here and place it in form.py."""

from collections.abc import Callable, Iterable
from dataclasses import dataclass
from typing import Any, get_args

from dashboard.forms import number_text, parse_number, parse_whole_number
from twin import catalog
from twin.models.attention.base import KvDtype
from twin.models.precision import Precision
from twin.specs.roles import DISAGGREGATED_ROLES, ROLES, Role

SETTINGS_LABEL = "Other changes"
EXAMPLE_SETTING = "policy.batch_tokens=4096"
"""The form's examples apply to a cluster with any pools, and with or without a store."""
EACH_POOL = "{role}"
"""A field whose key has this part sets that key in each of its `pools` that the cluster has."""
MAX_TYPED_NUMBER = 1e12

POLICY_LINES = catalog.descriptions("policies")


@dataclass(frozen=True)
class ScenarioField:
    id: str
    label: str
    key: str
    hint: str = ""
    options: dict[str, str] | None = None
    """A field with options is a dropdown. Any other takes a number."""
    parse: Callable[[str, str, float, float], float] = parse_number
    role: Role | None = None
    """The field is shown, and takes effect, only if the cluster has this pool."""
    pools: tuple[Role, ...] = ROLES

    @property
    def full_label(self) -> str:
        """Messages call the field this. A pool's fields have the same labels as another pool's."""
        return f"{self.label} of the {self.role} pool" if self.role else self.label

    def keys(self, roles: Iterable[Role]) -> list[str]:
        """Return the dotted keys that the field sets in a cluster with these pools."""
        if EACH_POOL in self.key:
            return [self.key.format(role=role) for role in roles if role in self.pools]
        return [self.key] if self.role is None or self.role in roles else []

    def value_of(self, text: str) -> str | float:
        if self.options:
            return text
        number = self.parse(self.full_label, text, 0, MAX_TYPED_NUMBER)
        return int(number) if number == int(number) else number  # A title then says 2, as was typed, not 2.0.

    def text_for(self, value: Any) -> str | None:
        """Return what the field holds when it sets this value, or None if it cannot set it."""
        if self.options:
            return value if isinstance(value, str) and value in self.options else None
        return number_text(value) if type(value) in (int, float) else None


def _named(names: Iterable[str]) -> dict[str, str]:
    return {name: name for name in names}


def _pool_fields(role: Role) -> list[ScenarioField]:
    def count(key: str, label: str) -> ScenarioField:
        element_id = f"{role}-{key}"
        return ScenarioField(element_id, label, f"cluster.{role}.{key}", parse=parse_whole_number, role=role)

    nodes = _named(catalog.entries("nodes"))
    hardware = ScenarioField(
        f"{role}-hardware", "Hardware", f"cluster.{role}.hardware", options=nodes, role=role
    )
    return [count("nodes", "Nodes"), hardware, count("tp", "TP"), count("dp", "DP"), count("ep", "EP")]


MODEL = ScenarioField("model", "Model", "cluster.model", options=_named(catalog.entries("models")))
PRECISION = ScenarioField("precision", "Weights", "cluster.precision", options=_named(get_args(Precision)))
MODEL_FIELDS = [
    MODEL,
    PRECISION,
    ScenarioField("kv-dtype", "KV dtype", "cluster.kv_dtype", options=_named(get_args(KvDtype))),
    ScenarioField(
        "calibration", "Engine", "cluster.calibration", options=_named(catalog.entries("calibrations"))
    ),
]
CONTEXT = ScenarioField(
    "context",
    "Longest context (tokens)",
    "cluster.model.max_positions",
    "vLLM calls this --max-model-len.",
    parse=parse_whole_number,
)
DRAFT_TOKENS = ScenarioField(
    "draft-tokens",
    "MTP draft tokens",
    "cluster.mtp.draft_tokens",
    "0 turns MTP off.",
    parse=parse_whole_number,
)
POOL_FIELDS = {role: _pool_fields(role) for role in ROLES}
MEMORY_FIELDS = [
    ScenarioField(
        "dram-cache",
        "DRAM cache (GB a node)",
        f"cluster.{EACH_POOL}.hardware.dram_cache_gb",
        "The engines offload prefixes to it.",
        pools=("prefill", "colocated"),
    ),
    ScenarioField(
        "buffer",
        "Buffer (GB a node)",
        f"cluster.{EACH_POOL}.hardware.buffer_gb",
        "Stock engines have none.",
        pools=DISAGGREGATED_ROLES,
    ),
]
STORE_FIELDS = [
    ScenarioField("store-size", "Store size (GB)", "cluster.storage.capacity_gb"),
    ScenarioField("store-bandwidth", "Store bandwidth (GB/s)", "cluster.storage.gb_per_s"),
    ScenarioField(
        "storage-nics",
        "Storage NICs a node",
        f"cluster.{EACH_POOL}.hardware.storage_nics",
        parse=parse_whole_number,
    ),
]
SLO_FIELDS = [
    ScenarioField("slo-ttft", "TTFT limit (s)", "slo.ttft_s", "The time to the first token."),
    ScenarioField("slo-tpot", "TPOT limit (s)", "slo.tpot_s", "The time for each token after it."),
    ScenarioField("slo-statistic", "The limits apply to", "slo.statistic", options=_named(["mean", "p99"])),
]
POLICY = ScenarioField(
    "policy",
    "Policy",
    "policy",
    options={name: f"{name}: {POLICY_LINES[name]}" for name in catalog.entries("policies")},
)
SCENARIO_FIELDS = [
    *MODEL_FIELDS,
    CONTEXT,
    DRAFT_TOKENS,
    *(field for fields in POOL_FIELDS.values() for field in fields),
    *MEMORY_FIELDS,
    *STORE_FIELDS,
    *SLO_FIELDS,
    POLICY,
]
