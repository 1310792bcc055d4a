"""A cluster as its operator describes it: one model on pools of nodes, with or without a shared store."""

from dataclasses import dataclass
from typing import Any, Literal, Self

from pydantic import Field, ValidationInfo, field_validator, model_validator

from twin.errors import InputError
from twin.models.attention.base import KvDtype
from twin.models.model import Model
from twin.models.precision import Precision
from twin.schema import Count, Positive, Spec
from twin.specs.calibration import Calibration
from twin.specs.hardware import Hardware
from twin.specs.roles import ROLES, Role

MAX_POOL_NODES = 1024
BLOCK_TOKENS = 64
"""KV is cached in blocks of this many tokens, unless the store has a block size of its own."""


@dataclass(frozen=True)
class Layout:
    """An instance has `dp` engines of `tp` GPUs, with the experts in `ep` groups over all of them."""

    tp: int = 1
    dp: int = 1
    ep: int = 1

    @property
    def gpus(self) -> int:
        return self.tp * self.dp

    def __str__(self) -> str:
        return f"TP{self.tp} DP{self.dp} EP{self.ep}"


class PoolSpec(Spec):
    """A pool is the nodes of one role. Its GPUs are divided into equal instances."""

    nodes: int = Field(ge=1, le=MAX_POOL_NODES)
    hardware: Hardware
    tp: int = Field(1, ge=1, le=1024, description="Each engine has this many GPUs, in tensor parallelism.")
    dp: Count | None = Field(None, description="Each instance has this many data-parallel engines.")
    ep: Count | None = Field(None, description="Each instance divides the experts into this many groups.")
    kv_cache_tokens: Count | None = Field(
        None,
        description="Each engine's HBM holds this many tokens of KV, as vLLM and SGLang print at start-up.",
    )

    @property
    def gpus(self) -> int:
        return self.nodes * self.hardware.gpus


class Storage(Spec):
    gb_per_s: Positive = Field(
        7257, description="The whole store has this bandwidth, for reads and writes together."
    )
    capacity_gb: Positive | None = None
    block_tokens: Count = BLOCK_TOKENS


class Mtp(Spec):
    """Speculative decoding with multi-token prediction."""

    draft_tokens: int = Field(0, ge=0, le=16)
    acceptance: float = Field(
        0.8, ge=0, le=1, description="A draft token is accepted with this chance, if those before it were."
    )

    @property
    def tokens_per_step(self) -> float:
        return sum(self.acceptance**drafts for drafts in range(self.draft_tokens + 1))


class ClusterSpec(Spec):
    model: Model
    prefill: PoolSpec | None = None
    decode: PoolSpec | None = None
    colocated: PoolSpec | None = Field(
        None, description="These engines compute prompts and decode in one batch."
    )
    precision: Precision | None = Field(
        None, description="The weights have this format. By default it is the checkpoint's."
    )
    kv_dtype: KvDtype = "bf16"
    mtp: Mtp = Field(default_factory=Mtp)
    storage: Storage | Literal["none"] = Field(
        default_factory=Storage, description="This is the store that all nodes share, or `none`."
    )
    calibration: Calibration = Field(default_factory=lambda: Calibration(preset="generic"))

    @property
    def pools(self) -> dict[Role, PoolSpec]:
        """The cluster's pools by role, in the order in which a request passes through them."""
        return {role: pool for role in ROLES if (pool := getattr(self, role))}

    @property
    def store(self) -> Storage | None:
        return None if self.storage == "none" else self.storage

    @property
    def block_tokens(self) -> int:
        return self.store.block_tokens if self.store else BLOCK_TOKENS

    @property
    def prefilling_role(self) -> Role:
        """This pool computes the long prompts: the prefill pool, or else the colocated one."""
        return "prefill" if self.prefill else "colocated"

    @property
    def decoding_role(self) -> Role:
        """This pool generates the answers to those prompts."""
        return "decode" if self.decode else "colocated"

    def pool(self, role: Role) -> PoolSpec:
        pools = self.pools
        if role not in pools:
            raise InputError(f"this needs a {role} pool, and the cluster has only {' and '.join(pools)}")
        return pools[role]

    def layout(self, role: Role) -> Layout:
        """Return the layout of a pool's instances. With neither `dp` nor `ep`, one spans the whole pool."""
        pool = self.pool(role)
        if self.model.experts is None:  # A dense model's engines never wait for each other.
            return Layout(pool.tp)
        instance_gpus = pool.ep or pool.gpus
        dp = pool.dp or max(1, instance_gpus // pool.tp)
        return Layout(pool.tp, dp, pool.ep or pool.tp * dp)

    def instance_count(self, role: Role) -> int:
        return self.pool(role).gpus // self.layout(role).gpus

    @field_validator(*ROLES, mode="before")
    @classmethod
    def _read_no_pool(cls, pool: Any) -> Any:
        if isinstance(pool, dict) and "hardware" not in pool:
            raise ValueError(
                "give the pool's hardware; a setting alone cannot change a pool that is not there"
            )
        return None if _says_none(pool) else pool

    @field_validator("storage", mode="before")
    @classmethod
    def _read_storage(cls, storage: Any, info: ValidationInfo) -> Any:
        """Validate a store here, so that a mistake in it is not reported for both sides of the union."""
        if _says_none(storage):
            return "none"
        if not isinstance(storage, dict | Storage):
            raise ValueError(f"give the store's gb_per_s and capacity_gb, or none (got {storage!r:.60})")
        return Storage.model_validate(storage, context=info.context)

    @model_validator(mode="after")
    def _pools_can_serve(self) -> Self:
        if not self.pools:
            raise ValueError("give a colocated pool, or a prefill and a decode pool, or all three")
        if self.prefill and not self.decode:
            raise ValueError("a prefill pool needs a decode pool; add one, or make the pool colocated")
        if self.decode and not self.prefill:
            raise ValueError("a decode pool needs a prefill pool; add one, or make the pool colocated")
        return self

    @model_validator(mode="after")
    def _layouts_tile_the_nodes(self) -> Self:
        for role, pool in self.pools.items():
            layout = self.layout(role)
            per_node = pool.hardware.gpus
            if layout.gpus % layout.ep:
                raise ValueError(f"{role}.ep is {layout.ep}, which must divide tp x dp = {layout.gpus}")
            if pool.gpus % layout.gpus:
                raise ValueError(
                    f"{role} has {pool.nodes} nodes x {per_node} = {pool.gpus} GPUs, which is not a whole "
                    f"number of instances of {layout.gpus} ({layout}); change nodes, tp, dp or ep"
                )
            if per_node % layout.tp and layout.tp % per_node:
                raise ValueError(
                    f"{role}.tp is {layout.tp}; it must divide {per_node} GPUs, or be a multiple of them"
                )
            if any(attention.heads % layout.tp for attention in self.model.attention):
                raise ValueError(f"{role}.tp is {layout.tp}, which must divide the model's attention heads")
        return self


def _says_none(value: Any) -> bool:
    return isinstance(value, str) and value.lower() == "none"
