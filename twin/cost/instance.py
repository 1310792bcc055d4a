"""The roofline of one instance: weights, memory for KV, and the time of a forward pass."""

from math import ceil, hypot, log, log1p, sqrt
from typing import NamedTuple, Self

from twin.cost.attention import AttentionCost
from twin.cost.collectives import Network, Transfer
from twin.cost.precision import dense_precision, require_support, weight_format
from twin.models.attention import KvDtype, Latent
from twin.models.model import Model
from twin.models.precision import Precision
from twin.specs.calibration import Calibration
from twin.specs.cluster import ClusterSpec, Layout, Mtp
from twin.specs.hardware import Hardware
from twin.specs.roles import Role

H100_GB_PER_S = 3350
USABLE_HBM = 0.9
"""The rest holds activations, graphs and communication buffers."""


class Pass(NamedTuple):
    """One forward pass, without attention over the cache."""

    dense_s: float
    experts_s: float
    collectives_s: float
    overhead_s: float
    nic_bytes: float
    """What collectives send through each compute NIC."""
    nic_collectives: int

    @property
    def seconds(self) -> float:
        return self.dense_s + self.experts_s + self.collectives_s + self.overhead_s


class InstanceCost:
    def __init__(
        self,
        model: Model,
        hardware: Hardware,
        layout: Layout,
        precision: Precision,
        kv_dtype: KvDtype,
        calibration: Calibration,
        mtp: Mtp,
    ) -> None:
        gpu = hardware.gpu
        require_support(model, precision, gpu)
        self.model, self.hardware, self.layout = model, hardware, layout
        self.calibration, self.mtp = calibration, mtp
        self.network = Network(hardware, calibration)
        self.attention = AttentionCost(
            model,
            kv_dtype,
            layout.tp,
            gpu.tflops["bf16"] * 1e12 * calibration.attention_efficiency,
            gpu.hbm_gb_per_s * 1e9 * calibration.kv_read_efficiency,
        )
        self.layers = model.layers
        self._hbm_bytes_per_s = gpu.hbm_gb_per_s * 1e9 * calibration.memory_efficiency
        self._head = weight_format(model, "bf16", gpu, calibration)
        self._dense = weight_format(model, dense_precision(model, precision), gpu, calibration)
        self._expert = weight_format(model, precision, gpu, calibration)
        self._dispatch_bytes = min(2, self._expert.bytes_per_parameter)
        self._dense_parameters = model.dense_parameters / layout.tp
        self._expert_parameters = model.expert_parameters * layout.ep / layout.gpus
        self._moe_layers = model.experts.layers if model.experts else 0
        self._local_experts = ceil(model.experts.routed / layout.ep) if model.experts else 0
        latent_layers = sum(a.layers for a in model.attention if isinstance(a, Latent))
        quicker = (gpu.hbm_gb_per_s / H100_GB_PER_S) ** calibration.kernel_scaling
        extra_s = latent_layers * calibration.latent_layer_s + self._moe_layers * calibration.router_s
        self._kernels_s = self.layers * calibration.layer_s + extra_s / quicker

        self.weight_bytes = (
            model.embedding_parameters * self._head.bytes_per_parameter / layout.tp
            + self._dense_parameters * self._dense.bytes_per_parameter
            + self._local_experts * self._expert_parameters * self._expert.bytes_per_parameter
        )
        """On each GPU. The figures for KV below are for a whole engine."""
        self.usable_hbm_bytes = gpu.hbm_gib * 2**30 * USABLE_HBM
        self.kv_capacity_bytes = int((self.usable_hbm_bytes - self.weight_bytes) * layout.tp)
        self.kv_bytes_per_token = model.kv_bytes_per_token(kv_dtype, layout.tp)
        self.state_bytes = model.state_bytes_per_sequence(kv_dtype, layout.tp)

    @classmethod
    def of(cls, cluster: ClusterSpec, role: Role, layout: Layout | None = None) -> Self:
        precision = cluster.precision or cluster.model.precision
        hardware, layout = cluster.pool(role).hardware, layout or cluster.layout(role)
        return cls(
            cluster.model, hardware, layout, precision, cluster.kv_dtype, cluster.calibration, cluster.mtp
        )

    def forward(self, tokens: float, all_tokens: float, sequences: float) -> Pass:
        """`tokens` and `sequences` are the busiest engine's; `all_tokens` the instance's."""
        calibration, hbm_bytes_per_s = self.calibration, self._hbm_bytes_per_s
        head = self.model.head_parameters / self.layout.tp
        dense_flops_s = self._dense_parameters * tokens * self._dense.multiply_s
        dense_s = (
            hypot(self._dense_parameters * self._dense.read_s, dense_flops_s)
            + head * hypot(self._head.read_s, sequences * self._head.multiply_s)
            + calibration.activation_passes * self.layers * tokens * 2 * self.model.hidden / hbm_bytes_per_s
        )
        experts_s, expert_flops_s = self._experts_s(all_tokens)

        collectives_s = nic_bytes = 0.0
        nic_collectives = 0
        for count, transfer in self._collectives(tokens):
            collectives_s += count * transfer.seconds
            nic_bytes += count * transfer.nic_bytes
            nic_collectives += count if transfer.nic_bytes else 0
        if self.layout.dp > 1:  # one half of the batch computes while the other is on the wire
            wire_s = nic_bytes / self.network.nic_bytes_per_s
            collectives_s -= calibration.overlap * min(wire_s, dense_flops_s + expert_flops_s)
        overhead_s = self._kernels_s + sequences * calibration.sequence_s
        return Pass(dense_s, experts_s, collectives_s, overhead_s, nic_bytes, nic_collectives)

    def prefill(self, tokens: float, all_tokens: float, sequences: float) -> Pass:
        """Prefill runs outside a CUDA graph, so a small pass lasts as long as the host takes to launch it."""
        forward = self.forward(tokens, all_tokens, sequences)
        stall_s = hypot(forward.seconds, self.layers * self.calibration.launch_s) - forward.seconds
        return forward._replace(overhead_s=forward.overhead_s + stall_s)

    def decode(self, sequences: float, all_sequences: float) -> Pass:
        """One step. With MTP it checks the drafts too, then drafts anew with one more layer for each."""
        drafts = self.mtp.draft_tokens
        forward = self.forward(
            sequences * (1 + drafts), all_sequences * (1 + drafts), sequences * (1 + drafts)
        )
        if not drafts:
            return forward
        head_s = self.model.head_parameters / self.layout.tp * self._head.read_s
        draft_s = self.forward(sequences, all_sequences, sequences).seconds / self.layers + head_s
        return forward._replace(overhead_s=forward.overhead_s + drafts * draft_s)

    def prompt_s(self, prompt_tokens: float, hit_tokens: float) -> float:
        """What one request adds to a prefill pass besides its new tokens' GEMMs."""
        host_s = prompt_tokens * self.calibration.prompt_token_s
        return host_s + self.attention.prefill_s(hit_tokens, prompt_tokens - hit_tokens)

    def _experts_s(self, tokens: float) -> tuple[float, float]:
        """The grouped GEMM on the rank that has most experts to read, and the arithmetic's part of it."""
        experts, skew = self.model.experts, self.calibration.expert_skew
        if experts is None:
            return 0, 0
        # Routes reach an expert at a gamma-distributed rate, so some stay idle even in a large batch.
        routes = -tokens * log1p(-min(experts.active / experts.routed, 1 - 1e-9))
        chosen = 1 - (1 + skew * routes) ** (-1 / skew)
        mean = self._local_experts * chosen
        busiest = min(self._local_experts, mean + sqrt(2 * log(self.layout.ep) * mean * (1 - chosen)))
        read_s = busiest * self._expert_parameters * self._expert.read_s
        flops_s = self._expert_parameters * tokens * experts.active / self.layout.ep * self._expert.multiply_s
        return hypot(max(read_s, experts.layers * self.calibration.expert_floor_s), flops_s), flops_s

    def _collectives(self, tokens: float) -> list[tuple[int, Transfer]]:
        layout, network, moe_layers = self.layout, self.network, self._moe_layers
        elements = tokens * self.model.hidden
        reduce = network.all_reduce(2 * elements, layout.tp)
        if layout.dp == 1 or self.model.experts is None:  # every GPU has every token, so none is dispatched
            return [(2 * self.layers, reduce)]
        routes, expert_tp, share = self.model.experts.active, layout.gpus // layout.ep, elements / layout.tp
        return [
            (2 * self.layers - moe_layers, reduce),
            (moe_layers, network.all_to_all(share * self._dispatch_bytes, routes, layout.ep)),
            (moe_layers, network.all_to_all(share * 2, routes, layout.ep)),
            (moe_layers, network.all_reduce(share * 2 * expert_tp, expert_tp)),
        ]
